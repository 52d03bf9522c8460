"""Calls a reward under its time limit, repeats it after a service's error, and records what still fails."""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from grpo_recipes.core.errors import InputError, ServiceError, first_line
from grpo_recipes.rewards.timeout import RewardTimeout, call_within
from grpo_recipes.system.retries import RetryPolicy, is_refusal, is_transient
from grpo_recipes.system.secrets import redact

# After so many calls in a row have failed for good, the others of a batch would only wait in vain.
_GIVE_UP_AFTER = 16


@dataclass(frozen=True)
class Failure:
    """Only text is kept, since it travels between ranks. `is_bug` tells the reward's own fault from a service's."""

    text: str
    is_bug: bool

    @classmethod
    def of(cls, error: Exception) -> "Failure":
        # Redacted before it is shortened, so that no secret is cut in two.
        text = f"{type(error).__name__} ({redact(first_line(error)):.300})"
        return cls(text, not (is_transient(error) or hasattr(error, "response")))


class CircuitBreaker:
    """Makes the calls of one term for one batch. With `slow`, they run in threads and no exception ends the run."""

    def __init__(self, policy: RetryPolicy, slow: bool) -> None:
        self._policy = policy
        self._slow = slow
        self._failures_in_a_row: list[Failure] = []

    def call(self, call: Callable[[], Any]) -> Any:
        """The result, or a Failure."""
        failures = self._failures_in_a_row
        if len(failures) >= _GIVE_UP_AFTER:
            return failures[-1]
        attempt = functools.partial(call_within, self._policy.timeout_seconds, call, in_thread=self._slow)
        try:
            result = self._policy.call(attempt, self._should_retry)
        except Exception as error:
            if not self._is_tolerated(error):
                raise
            failure = Failure.of(error)
            # A refusal comes at once, and may be about one row alone, such as one that is too long.
            if not is_refusal(error):
                self._failures_in_a_row.append(failure)
            return failure
        self._failures_in_a_row = []
        return result

    def _is_tolerated(self, error: BaseException) -> bool:
        if isinstance(error, InputError | ServiceError) or not isinstance(error, Exception):
            return False
        return self._slow or is_transient(error)

    def _should_retry(self, error: BaseException) -> bool:
        # A term that waits for no service would hang on the same completion again.
        if is_refusal(error) or (isinstance(error, RewardTimeout) and not self._slow):
            return False
        return self._is_tolerated(error)
