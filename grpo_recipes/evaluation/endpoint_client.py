"""The OpenAI-compatible server that eval.endpoint or teacher.endpoint names."""

from collections.abc import Callable
from typing import Any, Literal, TypeVar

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

    def __init__(self, run: Run, section: Literal["eval", "teacher"] = "eval") -> None:
        settings = getattr(run, section)
        self._section = section
        self._model_setting = "model.id" if section == "eval" else "teacher.model"
        self.client = ChatClient(
            str(settings.endpoint), settings.key_variable, settings.timeout_seconds, settings.request
        )
        self._policy = RetryPolicy(settings.timeout_seconds, settings.retries, _FIRST_WAIT_SECONDS)

    def only_model(self) -> str:
        names = self.retried("list its models", self.client.models)
        if len(names) != 1:
            listed = visible(", ".join(names[:20])) or "none"
            raise InputError(
                f"{self._model_setting}: name the model to ask. The server at {self.client.url} has: {listed}."
            )
        return names[0]

    def complete(self, request: dict[str, Any], example: Example) -> ChatReply:
        return self.retried(f"answer the example {example.id}", lambda: self.client.complete(request))

    def retried(self, task: str, attempt: Callable[[], T]) -> T:
        try:
            return self._policy.call(attempt)
        except (HttpError, BadReply, ConnectionError, TimeoutError) as error:
            kind = ServiceError if is_transient(error) else InputError
            cause = visible(redact(str(error)))
            raise kind(f"The server at {self.client.url} did not {task}: {cause}\n{self._advice(error)}") from None

    def _advice(self, error: Exception) -> str:
        section = self._section
        if isinstance(error, TimeoutError):
            return (
                f"If it is only slow, raise {section}.timeout_seconds. "
                f"If its model never ends, set {section}.max_tokens."
            )
        if is_transient(error) or not isinstance(error, HttpError):
            return f"Check the server and its log, lower {section}.concurrency or raise {section}.retries."
        if error.status in (401, 403):
            return self.client.key_advice(f"{section}.key_variable")
        if error.status == 404:
            return f"Check {self._model_setting}, and that {section}.endpoint ends in /v1."
        return (
            f"If it names a field, change that with {section}.request.FIELD=VALUE, or drop it with null. vLLM needs "
            "--enable-auto-tool-choice and a --tool-call-parser."
        )
