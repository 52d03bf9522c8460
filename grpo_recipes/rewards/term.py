"""A reward term, in the two shapes to which every form of reward is brought."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from grpo_recipes.core.episode import Episode
from grpo_recipes.core.example import Example
from grpo_recipes.core.messages import Message
from grpo_recipes.core.verdict import Verdict

TermResult = float | Verdict | None


@dataclass(frozen=True)
class Samples:
    """Completions that are scored together. With `compares`, those of one example are a group that may be ranked.

    `training` has what TRL's trainer passes to a reward: `completion_ids`, `trainer_state` and its two loggers.
    """

    completions: Sequence[str]
    examples: Sequence[Example]
    compares: bool = False
    training: dict[str, Any] = field(default_factory=dict)

    def at(self, places: Sequence[int]) -> "Samples":
        def picked(values: Sequence[Any]) -> list[Any]:
            return [values[place] for place in places]

        training = {name: picked(value) if name == "completion_ids" else value for name, value in self.training.items()}
        return Samples(picked(self.completions), picked(self.examples), self.compares, training)

    def groups(self) -> list[list[int]]:
        """The places of each example's completions."""
        groups: dict[int, list[int]] = {}
        for place, example in enumerate(self.examples):
            groups.setdefault(id(example), []).append(place)
        return list(groups.values())


@dataclass(frozen=True)
class Job:
    """One call, which gives a result for each of the batch's `places`. It may be awaitable, and may be repeated."""

    places: list[int]
    call: Callable[[], Any]


class BatchReward:
    """A reward that decides by itself how a batch is divided into calls."""

    # How many of its calls may be open at one time, if it waits for a service.
    concurrency: int | None = None
    # A model's score is dear to get, and says nothing about what is correct.
    is_model = False
    # All of a group's completions must reach one process.
    needs_groups = False
    # It is asked only about completions that are correct otherwise, and its Verdict overrules that.
    reviews = False

    def __init__(self) -> None:
        self.usage: Counter[str] = Counter()

    def jobs(self, batch: Samples) -> list[Job]:
        raise NotImplementedError

    def load(self) -> None:
        """A worker calls this before it builds a trainer."""

    def try_here(self) -> bool:
        """Whether a check before the launch may call it. If not, it raises InputError for what it can find wrong."""
        return True


@dataclass(frozen=True)
class Term:
    """`function` takes a completion and its example, or is a `BatchReward`. One of `ours` waits for no service."""

    name: str
    function: Any
    weight: float
    slow: bool = False
    ours: bool = False

    @property
    def batched(self) -> BatchReward | None:
        return self.function if isinstance(self.function, BatchReward) else None

    @property
    def is_model(self) -> bool:
        return self.batched is not None and self.batched.is_model

    @property
    def reviews(self) -> bool:
        return self.batched is not None and self.batched.reviews

    @property
    def waits_for_a_service(self) -> bool:
        return self.slow and not self.ours


def as_messages(completion: str) -> list[Message]:
    return completion.messages if isinstance(completion, Episode) else [{"role": "assistant", "content": completion}]
