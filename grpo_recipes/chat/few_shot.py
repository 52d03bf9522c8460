"""Puts worked examples before a row, as earlier turns of its conversation."""

import itertools
from collections.abc import Sequence
from dataclasses import replace

from grpo_recipes.chat.prompts import PromptRenderer
from grpo_recipes.core.example import Example
from grpo_recipes.core.messages import Message

_LISTED_LATER = "Each request lists its own."


class FewShotRenderer:
    """The system text and tools that all `rows` share come first. What differs goes into each one's own request.

    So every example has the same form as the row after it, and all prompts begin alike up to that row.
    """

    def __init__(self, renderer: PromptRenderer, rows: Sequence[Example]) -> None:
        self._renderer = renderer
        self._lines = _common_lines([_system_lines(row) for row in rows])
        self.tools_differ = any(row.tools != rows[0].tools for row in rows)
        self._tools = [] if self.tools_differ else rows[0].tools

    def render(self, row: Example, examples: Sequence[Example]) -> str:
        """The messages of the `examples` end with their gold replies."""
        system = ["\n".join(self._lines)]
        if self.tools_differ:
            system.append(self._renderer.tools_text.replace("{tools}", _LISTED_LATER))
        messages = [message for each in (*examples, row) for message in self._turns(each)]
        if any(system):
            messages.insert(0, Message(role="system", content="\n\n".join(filter(None, system))))
        return self._renderer.render(replace(row, messages=messages, tools=self._tools))

    def _turns(self, row: Example) -> list[Message]:
        lines = _system_lines(row)
        first, *later = row.messages[1:] if lines else row.messages
        parts = ["\n".join(lines[len(_common_lines([lines, self._lines])) :]).strip()]
        if row.tools and row.tools != self._tools:
            parts.append(f"<tools>\n{self._renderer.listing(row.tools)}\n</tools>")
        role = "user" if first["role"] == "system" else first["role"]
        return [first | {"role": role, "content": "\n\n".join([*filter(None, parts), first["content"]])}, *later]


def _system_lines(row: Example) -> list[str]:
    """A system message that is followed by no request is the request."""
    first, *later = row.messages
    has_request = any(message["role"] == "user" for message in later)
    return first["content"].split("\n") if first["role"] == "system" and has_request else []


def _common_lines(texts: Sequence[list[str]]) -> list[str]:
    alike = itertools.takewhile(lambda lines: len(set(lines)) == 1, zip(*texts, strict=False))
    return [lines[0] for lines in alike]
