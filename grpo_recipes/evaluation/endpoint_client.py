"""The OpenAI-compatible server that eval.endpoint, eval.baseline_endpoint or teacher.endpoint names."""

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
Role = Literal["eval", "baseline", "teacher"]
# For each role: the section with its limits, how the settings of its server begin, and the one that names its model.
_SETTINGS = {
    "eval": ("eval", "", "model.id"),
    "baseline": ("eval", "baseline_", "eval.baseline"),
    "teacher": ("teacher", "", "teacher.model"),
}


class Endpoint:
    """Repeats a request after a transient error, and words one that lasts."""

    def __init__(self, run: Run, role: Role = "eval") -> None:
        self._section, prefix, self._model_setting = _SETTINGS[role]
        self._server = f"{self._section}.{prefix}"
        settings = getattr(run, self._section)
        url, key_variable, request = (
            getattr(settings, prefix + name) for name in ("endpoint", "key_variable", "request")
        )
        self.client = ChatClient(str(url), key_variable, settings.timeout_seconds, request)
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
        section, server = self._section, self._server
        if isinstance(error, TimeoutError):
            return (
                f"If it is only slow, raise {section}.timeout_seconds. "
                f"If its model never ends, set {section}.max_tokens."
            )
        if is_transient(error) or not isinstance(error, HttpError):
            return f"Check the server and its log, lower {section}.concurrency or raise {section}.retries."
        if error.status in (401, 403):
            return self.client.key_advice(f"{server}key_variable")
        if error.status == 404:
            return f"Check {self._model_setting}, and that {server}endpoint ends in /v1."
        return (
            f"If it names a field, change that with {server}request.FIELD=VALUE, or drop it with null. vLLM needs "
            "--enable-auto-tool-choice and a --tool-call-parser."
        )
