"""Keeps a few of the groups that training sampled, for the report. A run of any length keeps about as many."""

import itertools
import math
import random
import statistics
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from grpo_recipes.core.example import RenderedExample, last_request
from grpo_recipes.store.files import write_lines
from grpo_recipes.store.results import SampledCompletion, SampledGroup, Span
from grpo_recipes.store.steps import StepLog
from grpo_recipes.system import ranks
from grpo_recipes.system.secrets import redact_for_others
from grpo_recipes.system.text import shortened
from grpo_recipes.training.step.groups import Group, Targets, Trajectory

MOST_STEPS = 12
MOST_COMPLETIONS = 8
MOST_CHARACTERS = 4000
_SPAN_CHARACTERS = 800


@dataclass(frozen=True)
class GroupLog:
    log: StepLog
    rows: Sequence[RenderedExample]
    tokenizer: Any

    def add(self, step: int, groups: Sequence[Group], targets: Targets) -> None:
        """The steps are cut into equal periods, which double as the run grows. Each keeps its first step's groups."""
        if ranks.rank() > 0:
            return
        period = 1
        while step > period * MOST_STEPS:
            period *= 2
        stored = self.log.read_groups()
        first_steps: dict[int, int] = {}
        for each in [*(group["step"] for group in stored), step]:
            first_steps.setdefault((each - 1) // period, each)
        if step not in first_steps.values():
            return
        kept = [group for group in stored if group["step"] in first_steps.values()]
        new = [self._describe(step, group, targets) for group in _chosen(groups, step)]
        write_lines(self.log.groups, kept + new)

    def _describe(self, step: int, group: Group, targets: Targets) -> SampledGroup:
        example = self.rows[group.row].example
        return SampledGroup(
            step=step,
            id=example.id,
            request=_stored_text(last_request(example)),
            correct=group.correct,
            size=len(group.trajectories),
            guided=group.row in (targets.gold_rows or ()),
            completions=[self._completion(trajectory, targets) for trajectory in _from_best_to_worst(group)],
        )

    def _completion(self, trajectory: Trajectory, targets: Targets) -> SampledCompletion:
        advantage = targets.advantages.get(trajectory)
        if isinstance(advantage, Sequence):
            advantage = statistics.fmean(advantage)
        return SampledCompletion(
            spans=self._spans(trajectory),
            correct=bool(trajectory.correct),
            mistake=trajectory.mistake,
            reward=_finite(trajectory.reward),
            rewards={name: _finite(value) for name, value in trajectory.terms.items()},
            advantage=None if trajectory.masked else _finite(advantage),
        )

    def _spans(self, trajectory: Trajectory) -> list[Span]:
        """An episode's `text` is at most its last reply, so its transcript is read from the tokens."""
        completion = trajectory.completion
        if trajectory.text and all(completion.mask):
            return [Span(by_model=True, text=_stored_text(trajectory.text))]
        spans: list[Span] = []
        pairs = zip(completion.mask, completion.tokens, strict=True)
        for by_model, run in itertools.groupby(pairs, key=lambda pair: pair[0]):
            text = _stored_text(self.tokenizer.decode([token for _, token in run]), _SPAN_CHARACTERS)
            if sum(len(span["text"]) for span in spans) + len(text) > MOST_CHARACTERS:
                return [*spans, Span(by_model=False, text="…")]
            spans.append(Span(by_model=bool(by_model), text=text))
        return spans


def _chosen(groups: Sequence[Group], step: int) -> list[Group]:
    """One whose rewards differ, and one with no right answer, as far as the step has such groups."""
    shuffled = random.Random(step).sample(list(groups), len(groups))
    first = max(shuffled, key=lambda group: group.has_signal)
    others = [group for group in shuffled if group is not first]
    return [first, *sorted(others, key=lambda group: group.correct > 0)[:1]]


def _from_best_to_worst(group: Group) -> list[Trajectory]:
    """Of a large group, some at even distances."""
    ordered = sorted(group.trajectories, key=lambda each: math.inf if math.isnan(each.reward) else -each.reward)
    if len(ordered) <= MOST_COMPLETIONS:
        return ordered
    return [ordered[number * (len(ordered) - 1) // (MOST_COMPLETIONS - 1)] for number in range(MOST_COMPLETIONS)]


def _stored_text(text: str, limit: int = MOST_CHARACTERS) -> str:
    return shortened(redact_for_others(text), limit)


def _finite(value: float | None) -> float | None:
    return float(value) if value is not None and math.isfinite(value) else None
