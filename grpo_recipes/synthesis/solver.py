"""The teacher as the assistant. It sees what a student would see, and nothing of how the task was written."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from grpo_recipes.chat.forms import calling, calls_in
from grpo_recipes.core.messages import FunctionCall, Message, ToolSchema
from grpo_recipes.synthesis.calls import as_json, call_schema, checked_call, listing
from grpo_recipes.synthesis.checks import Check, Removed
from grpo_recipes.synthesis.teacher import Asker, object_of
from grpo_recipes.synthesis.values import missing_from
from grpo_recipes.synthesis.wording import checked_words

ANSWER, ASK, DECLINE = "answer", "ask", "decline"
_RULES = """\
You are this assistant. Nothing is done until you have called the tool that does it.
Never guess a value: take it from the user or from a result, or look it up with a tool first.
For example, if a tool needs an id and the user gave a name, first call the tool that looks that name up.
Reply with one of these JSON objects and nothing else:
{"next": {"name": TOOL, "arguments": {...}}} calls a tool.
{"next": {"answer": "..."}} tells the user in a sentence what the calls did or found.
{"next": {"ask": "..."}} asks for a value that the user left out and that no tool can look up.
{"next": {"decline": "..."}} says in a sentence that no tool can do what the user wants."""
_SEVERAL = '\n{"next": [CALL, CALL]} makes several calls, if the request needs them all at once.'


@dataclass(frozen=True)
class Move:
    """Either calls, or words of one `kind`."""

    calls: Sequence[FunctionCall] = ()
    kind: str = ""
    words: str = ""

    @property
    def message(self) -> Message:
        return calling(self.calls) if self.calls else Message(role="assistant", content=self.words)


@dataclass(frozen=True)
class Solver:
    """With `copies_values`, each argument must be in the conversation. A real request may only imply one.

    With `must_act`, the request is known to need calls and to lack nothing. A small teacher would otherwise ask for
    what it could look up, or report what it has not done.
    """

    asker: Asker
    copies_values: bool
    calls_at_once: bool = False
    must_act: bool = False

    def move(self, conversation: Sequence[Message], tools: Sequence[ToolSchema]) -> Move:
        """A faulty call is not run. The teacher is told why and tries once more, and the row shows only that try."""
        if not tools:
            return Move(kind=ANSWER, words=self.asker.for_words(conversation))
        messages = self._prompt(conversation, tools)
        kinds = self._kinds_of_words(conversation)
        given = self.asker.for_value(messages, "next", self._schema(tools, kinds))
        try:
            return self._read(given, conversation, tools)
        except Removed as fault:
            if fault.check not in (Check.SCHEMA, Check.GROUNDED):
                raise
            correction = f"That call was not made: {fault.detail}. Look the value up, or ask if no tool can."
            # Offered the same tool again, it guesses again.
            lacking = given["name"] if fault.check is Check.GROUNDED and isinstance(given, dict) else None
        offered = [tool for tool in tools if tool["name"] != lacking] or tools
        messages += [_said(given), Message(role="user", content=correction)]
        return self._read(self.asker.for_value(messages, "next", self._schema(offered, kinds)), conversation, tools)

    def _kinds_of_words(self, conversation: Sequence[Message]) -> Sequence[str]:
        if not self.must_act:
            return ANSWER, ASK, DECLINE
        return [ANSWER] if any(map(calls_in, conversation)) else []

    def _prompt(self, conversation: Sequence[Message], tools: Sequence[ToolSchema]) -> list[Message]:
        """With the roles `user` and `assistant` in turn, which every chat template takes."""
        own = [message["content"] for message in conversation if message["role"] == "system"]
        rules = _RULES + _SEVERAL if self.calls_at_once else _RULES
        messages = [Message(role="system", content="\n\n".join([listing(tools), *own, rules]))]
        for message in conversation:
            calls = calls_in(message)
            text = f"Result: {message['content']}" if message["role"] == "tool" else message["content"]
            if calls:
                messages.append(_said(calls[0] if len(calls) == 1 else calls))
            elif message["role"] == "assistant":
                messages.append(_said({ANSWER: text}))
            elif message["role"] != "system" and messages[-1]["role"] == "user":
                messages[-1]["content"] += f"\n{text}"
            elif message["role"] != "system":
                messages.append(Message(role="user", content=text))
        return messages

    def _schema(self, tools: Sequence[ToolSchema], kinds: Sequence[str]) -> dict[str, Any]:
        calls = [call_schema(tool) for tool in tools]
        choices = [*calls, *(object_of(**{kind: {"type": "string"}}) for kind in kinds)]
        if self.calls_at_once:
            choices.append({"type": "array", "items": {"anyOf": calls}, "minItems": 1})
        return {"anyOf": choices}

    def _read(self, given: Any, conversation: Sequence[Message], tools: Sequence[ToolSchema]) -> Move:
        for kind in (ANSWER, ASK, DECLINE):
            if isinstance(given, dict) and given.keys() == {kind}:
                return Move(kind=kind, words=checked_words(given[kind], tools))
        is_list = self.calls_at_once and isinstance(given, list) and given
        calls = [checked_call(call, tools) for call in (given if is_list else [given])]
        shown = "\n".join(message["content"] for message in conversation)
        for call in calls if self.copies_values else ():
            for value in missing_from(shown, call, tools):
                raise Removed(Check.GROUNDED, f"{as_json(value)} is neither in the request nor in a result")
        return Move(calls)


def _said(value: object) -> Message:
    return {"role": "assistant", "content": as_json({"next": value})}
