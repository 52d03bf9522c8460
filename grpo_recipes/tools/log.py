"""`tools=log`: with no server, a call gets the result that the same call has in the logged conversation."""

from collections.abc import Collection

from grpo_recipes.core.conversation import LoggedCall, is_conversation, logged_writes
from grpo_recipes.core.errors import InputError
from grpo_recipes.core.example import Example
from grpo_recipes.core.messages import JsonObject, ToolSchema
from grpo_recipes.data.gold_calls import call_fault
from grpo_recipes.rewards.tool_call.expected import is_same_call
from grpo_recipes.tools.provider import Environment, Provider

# It is no error: nothing says that the real tool would have refused the call, so a write counts as made.
NO_RESULT = "The log has no result for this call."


class LoggedTools(Provider):
    takes_any_call = True

    def __init__(self, free_text: list[str] | None = None) -> None:
        self._free_text = free_text or []

    @property
    def schemas(self) -> dict[str, ToolSchema]:
        return {}

    def describe(self) -> list[str]:
        return ["each call is answered from its logged conversation"]

    def open(self, example: Example, seed: str) -> Environment:
        if not is_conversation(example.answer):
            raise InputError(
                f"tools=log: the example {example.id} is no logged conversation, so nothing can answer its calls. "
                "Use reward=conversation with a log, or other tools."
            )
        return _Answers(example, self._free_text)


class _Answers(Environment):
    def __init__(self, example: Example, free_text: Collection[str]) -> None:
        self._example, self._free_text = example, free_text
        self._calls: list[LoggedCall] = example.answer["logged_calls"]
        self._unmade_writes = logged_writes(example.answer)

    def call(self, name: str, arguments: JsonObject) -> str:
        tools = self._example.tools
        matching = [call for call in self._calls if is_same_call(name, arguments, call, tools, self._free_text)]
        # A call that failed at first and then worked is taken to work.
        good = [call for call in matching if not call.get("failed")]
        if good:
            return self._result(good) or NO_RESULT
        fault = call_fault({"name": name, "arguments": arguments}, tools, self._example.messages)
        if fault:
            raise ValueError(str(fault.detail).replace("the gold call", "the call"))
        if matching:
            raise ValueError(str(matching[0]["result"]).removeprefix("Error: "))
        return NO_RESULT

    def _result(self, matching: list[LoggedCall]) -> str | None:
        """A lookup must not show what a write did before the model has made that write."""
        for call in matching:
            if call in self._unmade_writes:
                self._unmade_writes.remove(call)
                return call["result"]
        reached = self._calls.index(self._unmade_writes[0]) if self._unmade_writes else len(self._calls)
        current = [call for call in matching if self._calls.index(call) < reached]
        return current[-1]["result"] if current else matching[0]["result"]
