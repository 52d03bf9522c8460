"""The values that pass from the sampler to the objective, and from the objective to the update."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field


@dataclass(frozen=True)
class Completion:
    """All that follows a prompt. `mask` is 1 for the model's own tokens, and 0 for those that an episode gave it.

    Some engines also give each token's log-probability, and the candidates among which it was drawn.
    `teacher_advantages` has a teacher's log-probability less the policy's for each own token, and 0 for the others.
    """

    prompt: list[int]
    tokens: list[int]
    mask: list[int]
    log_probs: list[float] | None = None
    candidates: list[list[int]] | None = None
    teacher_advantages: list[float] | None = None


@dataclass(frozen=True, eq=False)
class Trajectory:
    """A completion with its score. `reward` is the weighted sum of `terms`, and NaN stands for no value.

    `masked` is true where the completion was cut off, and the run learns nothing from such ones.
    """

    completion: Completion
    text: str
    terms: Mapping[str, float]
    reward: float
    correct: bool
    masked: bool = False
    mistake: str | None = None


@dataclass(frozen=True)
class Group:
    """The trajectories of one training row. Every rank has all of a step's groups."""

    row: int
    trajectories: Sequence[Trajectory]

    @property
    def correct(self) -> int:
        return sum(trajectory.correct for trajectory in self.trajectories)

    @property
    def scored(self) -> int:
        return sum(not math.isnan(trajectory.reward) for trajectory in self.trajectories)

    @property
    def has_signal(self) -> bool:
        """Whether a teacher has graded it or its rewards differ, and there is a completion left to learn that from."""
        if any(each.completion.teacher_advantages and not each.masked for each in self.trajectories):
            return True
        scored = [trajectory for trajectory in self.trajectories if not math.isnan(trajectory.reward)]
        rewards = {trajectory.reward for trajectory in scored}
        return len(rewards) > 1 and not all(trajectory.masked for trajectory in scored)


# One number for a whole completion, or one for each of its tokens.
Advantage = float | Sequence[float]


@dataclass(frozen=True)
class Targets:
    """What a step learns. A trajectory without an entry in `advantages` is left out, also from the KL term.

    `gold_rows` are training rows whose gold answers are learned too, with the advantage `gold_weight`.
    """

    advantages: Mapping[Trajectory, Advantage]
    gold_rows: Sequence[int] | None = None
    gold_weight: float = 1.0
    metrics: Mapping[str, float] = field(default_factory=dict)


Objective = Callable[[Sequence[Group]], Targets]


def trajectories_of(groups: Sequence[Group]) -> list[Trajectory]:
    return [trajectory for group in groups for trajectory in group.trajectories]
