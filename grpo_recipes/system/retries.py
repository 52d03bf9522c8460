"""Tells a service's transient errors from permanent ones, and repeats a call after the former."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TypeVar

import tenacity

T = TypeVar("T")
_LONGEST_WAIT = 60
_TRANSIENT_NAME = re.compile(r"RateLimit|Time[dD]?[oO]ut|Connect|Throttl|Unavailable|URLError")
_TRANSIENT_STATUSES = (408, 409, 429)


class BadReply(Exception):
    """A service answered, with something that cannot be used. Another try may do better."""


def is_refusal(error: BaseException) -> bool:
    """Whether a service has refused the request itself, and would refuse it again."""
    status = _status_of(error)
    # AWS throttles with the status 400.
    is_throttled = "Throttl" in type(error).__name__
    return status is not None and status < 500 and status not in _TRANSIENT_STATUSES and not is_throttled


def is_transient(error: BaseException) -> bool:
    """Whether it is a rate limit, a server's error, a lost connection or a time-out, in any of the usual clients."""
    if is_refusal(error):
        return False
    if isinstance(error, BadReply) or _status_of(error):
        return True
    return any(_TRANSIENT_NAME.search(kind.__name__) for kind in type(error).__mro__)


@dataclass(frozen=True)
class RetryPolicy:
    """`timeout_seconds` limits one attempt. `retry_seconds` is the first wait, which doubles each time."""

    timeout_seconds: float = 300
    retries: int = 6
    retry_seconds: float = 1

    def call(self, attempt: Callable[[], T], should_retry: Callable[[BaseException], bool] = is_transient) -> T:
        # Most calls never fail, and a quick reward takes less time than it takes to set tenacity up.
        try:
            return attempt()
        except Exception as error:
            first_error = [error]

        def replay_first() -> T:
            if first_error:
                raise first_error.pop()
            return attempt()

        back_off = tenacity.wait_exponential(self.retry_seconds, _LONGEST_WAIT)
        retrying = tenacity.Retrying(
            stop=tenacity.stop_after_attempt(self.retries + 1),
            retry=tenacity.retry_if_exception(should_retry),
            wait=lambda state: max(back_off(state), _retry_after(state)),
            reraise=True,
        )
        return retrying(replay_first)


def retry(attempt: Callable[[], T], pauses: Sequence[float], should_retry: Callable[[BaseException], bool]) -> T:
    """Tries again after each of the pauses, which are in seconds, and then raises the last error."""
    retrying = tenacity.Retrying(
        stop=tenacity.stop_after_attempt(len(pauses) + 1),
        retry=tenacity.retry_if_exception(should_retry),
        wait=tenacity.wait_chain(*map(tenacity.wait_fixed, pauses)),
        reraise=True,
    )
    return retrying(attempt)


def _status_of(error: BaseException) -> int | None:
    holders = (error, getattr(error, "response", None))
    codes = (getattr(holder, name, None) for holder in holders for name in ("status_code", "status", "code"))
    return next((code for code in codes if isinstance(code, int) and 300 <= code < 600), None)


def _retry_after(state: tenacity.RetryCallState) -> float:
    error = state.outcome.exception() if state.outcome else None
    headers = getattr(getattr(error, "response", None), "headers", None) or {}
    asked = str(headers.get("retry-after"))
    return min(float(asked), _LONGEST_WAIT) if re.fullmatch(r"\d+(\.\d+)?", asked) else 0
