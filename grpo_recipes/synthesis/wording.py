"""The teacher writes the request for a task. It is not shown the values that the user should not know."""

import random
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from grpo_recipes.chat.declining import is_prose, tries_a_call
from grpo_recipes.core.example import Example
from grpo_recipes.core.messages import FunctionCall, Message, ToolSchema
from grpo_recipes.synthesis.calls import as_json, required_of
from grpo_recipes.synthesis.checks import Check, Removed
from grpo_recipes.synthesis.tasks import Step, author_prompt, sources
from grpo_recipes.synthesis.teacher import Asker
from grpo_recipes.synthesis.values import Value, is_in, values_of

_STYLES = (
    "a short command",
    "a polite question",
    "a casual chat message",
    "a terse note of a few words",
    "one formal sentence",
    "a short reason, and then what should be done",
    "a sentence about what should be done, in the passive voice",
    "a statement of what someone wants",
    "a sentence that avoids the words in the tools' names",
    "a hurried message that begins with the most important value",
)
# Asked for a wish that no tool fits, a small model writes one that a tool does fit. If one of these has a tool, the
# teacher's solution calls it, and the row is removed.
_WISHES = (
    *("a translation", "a reminder", "a payment made", "something printed", "a meeting booked", "a discount"),
    *("a chart drawn", "a complaint passed on", "a phone call made", "a photo edited", "a forecast", "a contract"),
    *("an insurance", "a password reset", "a review published", "a spreadsheet", "a backup restored", "a gift sent"),
)
# Told what the assistant then says, a small model writes that instead.
_NOT_YET = "Write the message in which the user asks for that. Nothing has been done yet."
_RELATED_WISHES = 0.75
_SHOWN_EXAMPLES = 3
_LONGEST_TEXT = 2000
_FROM_A_RESULT = "<from the result of "


@dataclass(frozen=True)
class RequestWriter:
    """`examples` are real requests, which take the place of our styles."""

    asker: Asker
    start: Example
    examples: Sequence[str]
    chance: random.Random

    def for_calls(self, steps: Sequence[Step], tool: ToolSchema) -> str:
        tools = self.start.tools
        hidden = sources(steps, tools)
        values = [value for step in steps for value in values_of(step.call, tools) if value not in hidden]
        calls = [f"{number}. {_written(step.call, hidden)}" for number, step in enumerate(steps, start=1)]
        calls[-1] += _purpose(tool)
        task = "\n".join(["A user wants the assistant to make these calls:", *calls, _NOT_YET])
        if len(steps) > 1:
            task += " It asks only for what the last call does, and not for the lookup."
        return self._containing(values, task)

    def lacking_a_value(self, call: FunctionCall, tool: ToolSchema) -> str:
        name = self.chance.choice(required_of(tool))
        rest = FunctionCall(name=call["name"], arguments={k: v for k, v in call["arguments"].items() if k != name})
        task = (
            f"A user wants {_written(rest, {})}{_purpose(tool)}, but forgets to give the {name}. {_NOT_YET} "
            f"Nothing in it may tell which {name} is meant."
        )
        given = values_of(rest, [tool])
        request = self._containing(given, task)
        if any(is_in(value, request) for value in values_of(call, [tool]) if value not in given):
            raise Removed(Check.WITHHELD, request)
        return request

    def fitting_no_tool(self) -> str:
        task = f"A user wants {self.chance.choice(_WISHES)}"
        if self.chance.random() < _RELATED_WISHES:
            task += f", for the kind of thing that {self.chance.choice(self.start.tools)['name']} deals with"
        return self._request(f"{task}. {_NOT_YET}")

    def _containing(self, values: Sequence[Value], task: str) -> str:
        if values:
            listed = ", ".join(map(as_json, dict.fromkeys(values)))
            task += f" It must contain {listed}, and no other names or numbers."
        else:
            task += " It contains no names or numbers."
        request = self._request(task)
        for value in values:
            if not is_in(value, request):
                raise Removed(Check.GROUNDED, f"{as_json(value)} is not in: {request}")
        return request

    def _request(self, task: str) -> str:
        content = f'{task} Use everyday words, and name no tool. {self._style()} Reply as {{"message": "..."}}.'
        messages = [author_prompt(self.start), Message(role="user", content=content)]
        return checked_words(self.asker.for_value(messages, "message", {"type": "string"}), self.start.tools)

    def _style(self) -> str:
        if not self.examples:
            return f"Make it {self.chance.choice(_STYLES)}."
        shown = self.chance.sample(self.examples, min(_SHOWN_EXAMPLES, len(self.examples)))
        return f"Write in the language and style of these real messages, but copy none: {as_json(shown)}."


def checked_words(text: object, tools: Sequence[ToolSchema]) -> str:
    """A request or a reply that holds a call, or a piece of our prompt, would teach the student to write such."""
    if not isinstance(text, str):
        raise Removed(Check.READABLE, as_json(text))
    text = text.strip()
    is_printable = "".join(text.split()).replace("\u200d", "").replace("\u200c", "").isprintable()
    is_plain = is_printable and is_prose(text) and not tries_a_call(text, {tool["name"] for tool in tools})
    if not is_plain or len(text) > _LONGEST_TEXT or _FROM_A_RESULT in text:
        raise Removed(Check.WORDS, text)
    return text


def _purpose(tool: ToolSchema) -> str:
    """A small model does not go back to the list of tools to see what one is for."""
    description = tool.get("description", "").partition(". ")[0].strip(". ")
    return f" [{description:.120}]" if description else ""


def _written(call: FunctionCall, hidden: Mapping[Value, int]) -> str:
    arguments = ", ".join(f"{name}={as_json(_masked(value, hidden))}" for name, value in call["arguments"].items())
    return f"{call['name']}({arguments})"


def _masked(value: Any, hidden: Mapping[Value, int]) -> Any:
    if isinstance(value, dict):
        return {key: _masked(item, hidden) for key, item in value.items()}
    if isinstance(value, list):
        return [_masked(item, hidden) for item in value]
    if value in hidden and not isinstance(value, bool):
        return f"{_FROM_A_RESULT}{hidden[value] + 1}>"
    return value
