"""What a reward gets in place of a completion's text where the model has live tools."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any, Literal, Self

from grpo_recipes.core.messages import Message

Ending = Literal["answered", "turn_limit", "length_limit", "malformed_call"]


@dataclass(frozen=True)
class ToolUse:
    """`name` is None for a call that reached no tool."""

    name: str | None
    failed: bool
    seconds: float
    price: float


class Episode(str):
    """The final answer, as text that any reward can score, with the transcript and the measured costs."""

    messages: list[Message]
    calls: list[ToolUse]
    tokens: int
    seconds: float
    joules: float | None
    ending: Ending

    def __new__(
        cls,
        answer: str,
        messages: Sequence[Message] = (),
        calls: Sequence[ToolUse] = (),
        tokens: int = 0,
        seconds: float = 0.0,
        joules: float | None = None,
        ending: Ending = "answered",
    ) -> Self:
        episode = super().__new__(cls, answer)
        episode.messages, episode.calls, episode.ending = list(messages), list(calls), ending
        episode.tokens, episode.seconds, episode.joules = tokens, seconds, joules
        return episode

    @property
    def turns(self) -> int:
        return sum(message["role"] == "assistant" for message in self.messages)

    def details(self) -> dict[str, Any]:
        return vars(self) | {"calls": [asdict(call) for call in self.calls]}

    @classmethod
    def restore(cls, answer: str, details: dict[str, Any]) -> Self:
        calls: Any = [ToolUse(**call) for call in details["calls"]]
        return cls(answer, **details | {"calls": calls})
