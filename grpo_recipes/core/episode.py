"""What a reward gets in place of a completion's text where the model has live tools."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, field, replace
from types import SimpleNamespace
from typing import Any, Literal, Self

from grpo_recipes.core.messages import JsonObject, Message

Ending = Literal["answered", "turn_limit", "length_limit", "malformed_call", "environment_lost"]


@dataclass(frozen=True)
class ToolUse:
    """`name` is None for a call that reached no tool. `user_turn` counts the scripted turns that came before it.

    Only a logged conversation's episode looks whether a call has `changed_state`.
    """

    name: str | None
    failed: bool
    seconds: float
    price: float
    arguments: JsonObject = field(default_factory=dict)
    user_turn: int = 0
    changed_state: bool = False


@dataclass(frozen=True)
class Outcome:
    """What the environment showed and became. With a `problem` it broke down, and the episode cannot be judged."""

    observation: str | None = None
    initial_state: Any = None
    state: Any = None
    reward: float | None = None
    problem: str | None = None
    instance: Any = None

    def recorded(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if value is not None and name != "instance"}


class Episode(str):
    """The final answer, as text that any reward can score, with the transcript, the state and the measured costs."""

    messages: list[Message]
    calls: list[ToolUse]
    tokens: int
    seconds: float
    joules: float | None
    ending: Ending
    outcome: Outcome

    def __new__(
        cls,
        answer: str,
        messages: Sequence[Message] = (),
        calls: Sequence[ToolUse] = (),
        tokens: int = 0,
        seconds: float = 0.0,
        joules: float | None = None,
        ending: Ending = "answered",
        outcome: Outcome | None = None,
    ) -> Self:
        episode = super().__new__(cls, answer)
        episode.messages = list(messages)
        episode.calls = list(calls)
        episode.outcome = outcome or Outcome()
        episode.tokens = tokens
        episode.seconds = seconds
        episode.joules = joules
        episode.ending = "environment_lost" if episode.outcome.problem else ending
        return episode

    @property
    def turns(self) -> int:
        return sum(message["role"] == "assistant" for message in self.messages)

    @property
    def initial_state(self) -> Any:
        return self.outcome.initial_state

    @property
    def state(self) -> Any:
        return self.outcome.state

    @property
    def environment(self) -> Any:
        """The instance itself. Where that is in another process, an object with the attributes of its state."""
        if self.outcome.instance is None and isinstance(self.state, dict):
            return SimpleNamespace(**self.state)
        return self.outcome.instance

    def __getstate__(self) -> dict[str, Any]:
        """Episodes travel between ranks, and an instance may hold a connection."""
        return vars(self) | {"outcome": replace(self.outcome, instance=None)}

    def details(self) -> dict[str, Any]:
        return vars(self) | {"calls": [asdict(call) for call in self.calls], "outcome": self.outcome.recorded()}

    @classmethod
    def restore(cls, answer: str, details: dict[str, Any]) -> Self:
        parts: dict[str, Any] = {
            "calls": [ToolUse(**call) for call in details["calls"]],
            "outcome": Outcome(**details.get("outcome", {})),
        }
        return cls(answer, **details | parts)


class EnvironmentLost(Exception):
    """The episode cannot go on, through no fault of the model's."""
