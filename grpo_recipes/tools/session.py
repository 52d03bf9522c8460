"""One episode's use of the tools. Whatever goes wrong in a call becomes a message for the model."""

import asyncio
import inspect
import json
import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from contextlib import suppress
from copy import deepcopy

from pydantic import ValidationError

from grpo_recipes.core.episode import ToolUse
from grpo_recipes.core.example import Example
from grpo_recipes.core.messages import JsonObject, Message
from grpo_recipes.core.secrets import redact
from grpo_recipes.rewards.calls import Call
from grpo_recipes.sandbox.runner import SandboxError
from grpo_recipes.tools.definitions import ToolDefinition

MALFORMED = "the call is not a JSON object with a name and arguments"
_CUT = " [cut off]"


class ToolSession:
    def __init__(self, tools: dict[str, ToolDefinition], example: Example, max_output_chars: int) -> None:
        self._tools, self._example, self._limit = tools, example, max_output_chars
        self._environments: dict[str, object] = {}

    def call_all(self, calls: Sequence[Call], most: int) -> list[tuple[Message, ToolUse]]:
        """The results for one reply. There is at least one, and one for all the calls beyond the `most`."""
        results = [self.call(call.name, call.arguments) for call in calls[:most]]
        if len(calls) > most or not calls:
            results.append(self.refuse(f"only {most} calls of one reply are run" if calls else MALFORMED))
        named = zip([*(call.name for call in calls), None], results, strict=False)
        return [(Message(role="tool", content=text, name=name), use) for name, (text, use) in named]

    def call(self, name: str, arguments: JsonObject) -> tuple[str, ToolUse]:
        if not (tool := self._tools.get(name)):
            return self.refuse(f"there is no such tool. The tools are: {', '.join(self._tools)}")
        started, failed = time.perf_counter(), True
        try:
            given = dict(tool.arguments.model_validate(arguments))
        except ValidationError as error:
            text = "Error: " + "; ".join(f"{'.'.join(map(str, e['loc']))}: {e['msg']}" for e in error.errors())
            text += f". {name} takes: {', '.join(tool.arguments.model_fields) or 'no arguments'}"
        else:
            pending = _in_background(lambda: self._text_of(tool, given))
            try:
                problem = pending.exception(tool.settings.timeout_seconds)
            except TimeoutError:
                problem = TimeoutError(f"the call timed out after {tool.settings.timeout_seconds:g} s")
            if isinstance(problem, SandboxError):
                raise problem  # The model would be blamed for it otherwise.
            failed = problem is not None
            text = f"Error: {str(problem) or type(problem).__name__}" if failed else str(pending.result())
        return self._bounded(text), ToolUse(name, failed, time.perf_counter() - started, tool.settings.price)

    def refuse(self, reason: str) -> tuple[str, ToolUse]:
        return self._bounded(f"Error: {reason}."), ToolUse(None, True, 0.0, 0.0)

    def close(self) -> None:
        for key, environment in self._environments.items():
            seconds = next(tool.settings.timeout_seconds for tool in self._tools.values() if tool.key == key)
            with suppress(TimeoutError):
                _in_background(getattr(environment, "close", lambda: None)).exception(seconds)

    def _text_of(self, tool: ToolDefinition, arguments: dict[str, object]) -> str:
        function = getattr(self._environment(tool), tool.method) if tool.method else tool.target
        result = function(**arguments)
        result = asyncio.run(result) if inspect.iscoroutine(result) else result
        return result if isinstance(result, str) else json.dumps(result, ensure_ascii=False, default=str)

    def _environment(self, tool: ToolDefinition) -> object:
        """Each episode builds its own, from copies of the settings and of the example."""
        if tool.key not in self._environments:
            environment = deepcopy(tool.target)()
            if hasattr(environment, "reset"):
                environment.reset(deepcopy(self._example))
            self._environments[tool.key] = environment
        return self._environments[tool.key]

    def _bounded(self, text: str) -> str:
        text = redact(text)
        text = text if len(text) <= self._limit else text[: max(self._limit - len(_CUT), 0)] + _CUT
        return text[: self._limit].encode(errors="replace").decode()


def _in_background(work: Callable[[], object]) -> Future[object]:
    """In a thread that nothing waits for, since a call that times out cannot be ended."""
    pending: Future[object] = Future()

    def run() -> None:
        try:
            pending.set_result(work())
        except BaseException as error:
            pending.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return pending
