"""The forms into which each API's responses and pieces of a message are brought."""

import re
from dataclasses import dataclass, field
from typing import Any, Literal

from grpo_recipes.data.parsing.values import BadRow

RESULT_KEYS = ("result", "results", "output", "response", "tool_result", "tool_output", "observation", "error")
# The reason of a reply whose stream gave none.
BROKEN_OFF = "the stream broke off"
_ABOUT_A_RESULT = re.compile(r"(?i)(type|id|name|status|is_?error|cache_control|options)$")


@dataclass(frozen=True)
class Part:
    """A call's `value` has its name and arguments. A result's is its content, as text, parts or any JSON.

    A part is `hidden` if the model's next turn is not shown it, as with earlier thinking.
    """

    kind: Literal["text", "call", "result", "hidden"]
    value: object = None
    call_id: object = None
    is_error: bool = False


@dataclass(frozen=True)
class Response:
    """The `messages` are still in the API's own form. `echoed` has the `tools` and `system` that a response repeats."""

    messages: list[object]
    finish_reason: object = None
    echoed: dict[str, object] = field(default_factory=dict)

    def turns(self) -> list[object]:
        """The messages, each with the reason why the reply ended."""
        if not self.finish_reason:
            return self.messages
        reason = {"finish_reason": self.finish_reason}
        return [message | reason if isinstance(message, dict) else message for message in self.messages]


def result_in(block: dict[str, Any]) -> object:
    """What a part that is known as a result holds. It is never taken for empty because its key is another."""
    key = next((key for key in ("content", *RESULT_KEYS) if key in block), None)
    if key:
        return block[key]
    rest = {key: value for key, value in block.items() if not _ABOUT_A_RESULT.search(key)}
    if rest:
        raise BadRow(f"a tool's result has `{min(rest)}` and no `content`; put the result under that name")
    return ""
