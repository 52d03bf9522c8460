"""Spends rollouts where they teach: new prompts replace groups without signal, and solved rows come less often."""

import math
import random
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from grpo_recipes.config.schema import Batch as BatchSettings
from grpo_recipes.core import ranks
from grpo_recipes.rewards.scorer import Score
from grpo_recipes.training.sharing_trainer import SharingTrainer
from grpo_recipes.training.trainer import Batch, Prompts, epoch_seed

# TRL's `_generate` begins with so many lists, each with an entry for every completion, or None.
_COLUMNS = 6


class PromptQueue:
    """The training rows, epoch after epoch. All ranks hold the same queue, and `state` is saved with a checkpoint."""

    def __init__(self, rows: int, seed: int, shuffles: bool, revisit_solved: float, state: dict[str, Any]) -> None:
        self._rows, self._seed, self._shuffles, self._revisit = rows, seed, shuffles, revisit_solved
        self._position, self._solved = state.get("position", 0), set(state.get("solved", ()))
        self._epoch, self._order = -1, list(range(rows))

    @property
    def state(self) -> dict[str, Any]:
        return {"position": self._position, "solved": sorted(self._solved)}

    def take(self, count: int) -> list[int]:
        taken: list[int] = []
        while len(taken) < count:
            epoch, place = divmod(self._position, self._rows)
            if self._shuffles and epoch != self._epoch:
                generator = torch.Generator().manual_seed(epoch_seed(self._seed, epoch))
                self._epoch, self._order = epoch, torch.randperm(self._rows, generator=generator).tolist()
            row, self._position = self._order[place], self._position + 1
            if row not in self._solved or random.Random(f"{self._seed}:{self._position}").random() < self._revisit:
                taken.append(row)
        return taken

    def record(self, row: int, solved: bool) -> None:
        (self._solved.add if solved and self._revisit < 1 else self._solved.discard)(row)


@dataclass(frozen=True)
class _Group:
    """`completions` has the fields that TRL's `_generate` gives for each, and `terms` their rewards."""

    row: int
    completions: list[tuple[Any, ...]]
    scores: list[Score]
    terms: Tensor
    has_signal: bool
    teaches: bool


class RefillingTrainer(SharingTrainer):
    """Samples and scores in rounds, and then has TRL build its batch from the groups that were kept."""

    budget: BatchSettings
    _queue: PromptQueue | None = None
    _kept: list[_Group]

    def _generate_and_score_completions(self, inputs: Prompts) -> Batch:
        # The trainer's state goes into every checkpoint, and has been read back from it by now.
        saved = self.state.stateful_callbacks
        size, revisit = len(self.train_dataset), self.budget.revisit_solved
        self._queue = self._queue or PromptQueue(
            size, self.args.seed, self.shuffle_dataset, revisit, saved.get("PromptQueue", {})
        )
        with self._timed("rollout"):
            self._kept = self._fill(self._queue, len(inputs) * ranks.world_size() // self.num_generations)
        saved["PromptQueue"] = self._queue.state
        return super()._generate_and_score_completions(self._my_items([group.row for group in self._kept]))

    def _fill(self, queue: PromptQueue, wanted: int) -> list[_Group]:
        # Every round's completions must divide evenly among the ranks.
        multiple = ranks.world_size() // math.gcd(ranks.world_size(), self.num_generations)
        groups: list[_Group] = []
        for _ in range(1 + self.budget.refill_rounds):
            if (missing := wanted - sum(group.teaches for group in groups)) > 0:
                groups += self._sample(queue, math.ceil(missing / multiple) * multiple)
        self._metrics["train"]["sampled_groups"] = [len(groups)]
        return sorted(groups, key=lambda group: not group.teaches)[:wanted]

    def _sample(self, queue: PromptQueue, count: int) -> list[_Group]:
        rows, size = queue.take(count), self.num_generations
        self._sampled = items = self._my_items(rows)
        prompts = [item["prompt"] for item in items]
        columns = super()._generate(prompts)[:_COLUMNS]
        terms = super()._calculate_rewards(items, prompts, columns[3], columns[1])
        for row, correct in self._correct_by_group():
            queue.record(row, solved=correct == size)
        mine = [
            (tuple(column and column[n] for column in columns), score) for n, score in enumerate(self.scorer.scores)
        ]
        completions, scores = map(list, zip(*(pair for theirs in ranks.gather(mine) for pair in theirs), strict=True))
        spans = [slice(start, start + size) for start in range(0, len(scores), size)]
        return [
            _Group(row, completions[span], scores[span], terms[span], has_signal, teaches)
            for row, span, has_signal, teaches in zip(rows, spans, self._has_signal, self._teaches(), strict=True)
        ]

    def _generate(self, prompts: list[str]) -> tuple[object, ...]:
        completions = _my_share([completion for group in self._kept for completion in group.completions])
        columns = [None if column[0] is None else list(column) for column in zip(*completions, strict=True)]
        return *columns, {}, None, []

    def _calculate_rewards(
        self, inputs: Prompts, prompts: list[str], completions: list[str], completion_ids_list: list[list[int]]
    ) -> Tensor:
        self.scorer.scores = _my_share([score for group in self._kept for score in group.scores])
        self._metrics["train"]["signal_rate"] = [sum(group.has_signal for group in self._kept) / len(self._kept)]
        return torch.cat([group.terms for group in self._kept])

    def _my_items(self, rows: list[int]) -> Prompts:
        return [
            self.train_dataset[row] for row in _my_share([row for row in rows for _ in range(self.num_generations)])
        ]


def _my_share(values: list[Any]) -> list[Any]:
    count = len(values) // ranks.world_size()
    return values[ranks.rank() * count :][:count]
