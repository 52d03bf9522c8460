"""The forms into which each API's responses and pieces of a message are brought."""

from dataclasses import dataclass
from typing import Literal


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
    """The `messages` are still in the API's own form."""

    messages: list[object]
    finish_reason: object = None

    def turns(self) -> list[object]:
        """The messages, each with the reason why the reply ended."""
        if not self.finish_reason:
            return self.messages
        reason = {"finish_reason": self.finish_reason}
        return [message | reason if isinstance(message, dict) else message for message in self.messages]
