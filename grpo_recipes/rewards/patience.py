"""Calls a reward that may wait for a service: with a time limit, and again after a failure."""

import asyncio
import functools
import inspect
import re
import threading
from collections.abc import Awaitable, Callable
from concurrent.futures import Future
from dataclasses import dataclass
from typing import Any

import tenacity

from grpo_recipes.core.errors import InputError, ServiceError, first_line
from grpo_recipes.core.loops import event_loop
from grpo_recipes.core.secrets import redact

_LONGEST_WAIT = 60
# After so many calls in a row have failed for good, the others of a batch would only wait in vain.
_GIVE_UP_AFTER = 16
_PASSING = re.compile(r"RateLimit|Time[dD]?[oO]ut|Connect|Throttl|Unavailable|URLError")


class BadReply(Exception):
    """A service answered, with something that cannot be used."""


@dataclass(frozen=True)
class Failure:
    """Only text is kept, since it travels between ranks. `is_passing` tells a service's fault from the reward's own."""

    text: str
    is_passing: bool

    @classmethod
    def of(cls, error: Exception) -> "Failure":
        text = redact(f"{type(error).__name__} ({first_line(error):.300})")
        return cls(text, is_passing(error) or hasattr(error, "response"))


@dataclass(frozen=True)
class Patience:
    timeout_seconds: float = 300
    retries: int = 6
    retry_seconds: float = 1


class Caller:
    """For the calls of one term on one batch. A slow term is limited in time, and no exception of its is final."""

    def __init__(self, patience: Patience, slow: bool) -> None:
        self._patience, self._slow, self._failures = patience, slow, list[Failure]()

    def __call__(self, call: Callable[[], Any]) -> Any:
        """The result, or a Failure."""
        if len(failures := self._failures) >= _GIVE_UP_AFTER:
            return failures[-1]
        attempt = functools.partial(self._attempt, call)
        try:
            result = self._retrying(attempt) if self._slow else self._eagerly(attempt)
        except Exception as error:
            if not self._may_pass(error):
                raise
            self._failures = [*self._failures, failure := Failure.of(error)]
            return failure
        self._failures = []
        return result

    def _eagerly(self, attempt: Callable[[], Any]) -> Any:
        """Most terms never fail, and take less time than it takes to prepare for retries."""
        try:
            return attempt()
        except Exception as error:
            if not (self._may_pass(error) and self._patience.retries):
                raise
        return self._retrying(attempt)

    def _retrying(self, attempt: Callable[[], Any]) -> Any:
        first = self._patience.retry_seconds
        back_off = tenacity.wait_exponential(first, _LONGEST_WAIT)
        return tenacity.Retrying(
            stop=tenacity.stop_after_attempt(self._patience.retries + 1),
            retry=tenacity.retry_if_exception(self._may_pass),
            wait=lambda state: max(back_off(state), _asked_wait(state)),
            reraise=True,
        )(attempt)

    def _may_pass(self, error: BaseException) -> bool:
        if isinstance(error, InputError | ServiceError) or not isinstance(error, Exception):
            return False
        return self._slow or is_passing(error)

    def _attempt(self, call: Callable[[], Any]) -> Any:
        result = self._limited(_in_a_thread(call)) if self._slow else call()
        if inspect.isawaitable(result):
            return self._limited(asyncio.run_coroutine_threadsafe(_awaited(result), event_loop()))
        return result

    def _limited(self, running: "Future[Any]") -> Any:
        try:
            running.exception(self._patience.timeout_seconds)
        except TimeoutError:
            running.cancel()
            raise TimeoutError(f"no answer within reward.timeout_seconds={self._patience.timeout_seconds:g}") from None
        return running.result()


def is_passing(error: BaseException) -> bool:
    """Whether it is the kind that a service causes, in any of the usual clients."""
    holders = (error, getattr(error, "response", None))
    codes = (getattr(holder, name, None) for holder in holders for name in ("status_code", "status", "code"))
    if any(isinstance(code, int) and (code in (408, 429) or 500 <= code < 600) for code in codes):
        return True
    return isinstance(error, BadReply) or any(_PASSING.search(kind.__name__) for kind in type(error).__mro__)


def _asked_wait(state: tenacity.RetryCallState) -> float:
    error = state.outcome.exception() if state.outcome else None
    headers = getattr(getattr(error, "response", None), "headers", None) or {}
    asked = str(headers.get("retry-after"))
    return min(int(asked), _LONGEST_WAIT) if asked.isdecimal() else 0


def _in_a_thread(call: Callable[[], Any]) -> "Future[Any]":
    """Python cannot end a thread, so one that hangs is left behind. A pool's would keep the process from exiting."""
    future: Future[Any] = Future()

    def run() -> None:
        if future.set_running_or_notify_cancel():
            try:
                future.set_result(call())
            except BaseException as error:
                future.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return future


async def _awaited(result: Awaitable[Any]) -> Any:
    return await result
