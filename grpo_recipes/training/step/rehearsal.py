"""Keeps what SFT taught, by learning a few of its gold answers again in every step."""

import random
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

from grpo_recipes.training.step.groups import Group, Objective, Targets


class Rehearsal:
    """Adds `count` of the `gold_rows` to an objective's targets. `parts` has each training row's part.

    A gold answer that the model still knows has hardly any gradient, so this acts only where something is being lost.
    """

    def __init__(self, objective: Objective, count: int, gold_rows: Sequence[int], parts: Sequence[str]) -> None:
        self._objective = objective
        self._count = min(count, len(gold_rows))
        self._gold_rows = gold_rows
        self._parts = parts
        self._of_part: dict[str, list[int]] = defaultdict(list)
        for row in gold_rows:
            self._of_part[parts[row]].append(row)

    def __call__(self, groups: Sequence[Group]) -> Targets:
        targets = self._objective(groups)
        rows = self._choose(groups)
        if targets.gold_rows is not None:
            return replace(targets, gold_rows=[*targets.gold_rows, *rows])
        # Each counts as half a group. As one completion, it would be too weak to hold against the groups.
        return replace(targets, gold_rows=rows, gold_weight=len(groups[0].trajectories) / 2)

    def _choose(self, groups: Sequence[Group]) -> list[int]:
        """Parts with a group that had no right answer come first, since nothing else would bring them back."""
        # The groups are the same on all ranks, and after a resume.
        chance = random.Random(str([group.row for group in groups]))
        failed = dict.fromkeys(self._parts[group.row] for group in groups if not group.correct)
        urgent = [chance.choice(self._of_part[part]) for part in failed if part in self._of_part]
        others = chance.sample(self._gold_rows, self._count)
        return list(dict.fromkeys(urgent + others))[: self._count]
