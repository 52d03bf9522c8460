"""The OpenAI-compatible server that eval.endpoint names."""

from collections.abc import Callable
from typing import Any, TypeVar

from grpo_recipes.clients.chat import ChatClient, ChatReply, HttpError
from grpo_recipes.core.errors import InputError, ServiceError
from grpo_recipes.core.example import Example
from grpo_recipes.run.run import Run
from grpo_recipes.system.retries import BadReply, RetryPolicy, is_transient
from grpo_recipes.system.secrets import redact
from grpo_recipes.system.text import visible

T = TypeVar("T")
_FIRST_WAIT_SECONDS = 0.5


class Endpoint:
    """Repeats a request after a transient error, and words one that lasts."""

    def __init__(self, run: Run) -> None:
        settings = run.eval
        self.client = ChatClient(
            str(settings.endpoint), settings.key_variable, settings.timeout_seconds, settings.request
        )
        self._policy = RetryPolicy(settings.timeout_seconds, settings.retries, _FIRST_WAIT_SECONDS)

    def only_model(self) -> str:
        names = self._retried("list its models", self.client.models)
        if len(names) != 1:
            listed = visible(", ".join(names[:20])) or "none"
            raise InputError(f"model.id: name the model to ask. The server at {self.client.url} has: {listed}.")
        return names[0]

    def complete(self, request: dict[str, Any], example: Example) -> ChatReply:
        return self._retried(f"answer the example {example.id}", lambda: self.client.complete(request))

    def _retried(self, task: str, attempt: Callable[[], T]) -> T:
        try:
            return self._policy.call(attempt)
        except (HttpError, BadReply, ConnectionError, TimeoutError) as error:
            kind = ServiceError if is_transient(error) else InputError
            cause = visible(redact(str(error)))
            raise kind(f"The server at {self.client.url} did not {task}: {cause}\n{self._advice(error)}") from None

    def _advice(self, error: Exception) -> str:
        if isinstance(error, TimeoutError):
            return "If it is only slow, raise eval.timeout_seconds. If its model never ends, set eval.max_tokens."
        if is_transient(error) or not isinstance(error, HttpError):
            return "Check the server and its log, lower eval.concurrency or raise eval.retries."
        if error.status in (401, 403):
            return self.client.key_advice("eval.key_variable")
        if error.status == 404:
            return "Check model.id, and that eval.endpoint ends in /v1."
        return (
            "If it names a field, change that with eval.request.FIELD=VALUE, or drop it with null. vLLM needs "
            "--enable-auto-tool-choice and a --tool-call-parser."
        )
