"""Sets up the decoder for the rows that are about to be sampled, with their gold answers as drafts."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import torch

from grpo_recipes.engine.decoding.generate import Generator
from grpo_recipes.engine.decoding.passes import passes_for
from grpo_recipes.engine.sharing.known import Known
from grpo_recipes.engine.sharing.tree import MicroBatchLimit
from grpo_recipes.run.run import Run
from grpo_recipes.training.gold import GoldAnswers


class Rollouts:
    generator: Generator

    def __init__(self, run: Run, device: torch.device, gold: GoldAnswers | None) -> None:
        self._run, self._gold, self._passes = run, gold, passes_for(device, run.decoding.compile)

    @contextmanager
    def of_rows(self, rows: Sequence[int], limit: MicroBatchLimit | None, known: Known) -> Iterator[None]:
        """Inside, `generator` samples them. What it keeps from turn to turn is freed before the update."""
        gold, drafts = self._gold, self._run.decoding.draft_tokens
        expected = [pair for row in dict.fromkeys(rows) if gold and drafts and (pair := gold.expected(row))]
        self.generator = Generator(
            limit, drafts, expected=expected, known=known, remembers=bool(self._run.tools.use), passes=self._passes
        )
        try:
            yield
        finally:
            del self.generator
