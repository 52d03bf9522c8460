"""Takes gold answers through the model, for the supervised stage and for guided GRPO."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence
from transformers.utils import ModelOutput

from grpo_recipes.config.batch import DEFAULT_PER_DEVICE
from grpo_recipes.core import ranks
from grpo_recipes.engine.sharing.log_probs import IGNORED, shared_label_scores
from grpo_recipes.engine.sharing.tree import cut_into_micro_batches
from grpo_recipes.training.gold import GoldRow
from grpo_recipes.training.resumable import ResumableTrainer


class GoldTrainer(ResumableTrainer):
    # The rows of a pass over gold answers, where nothing is shared.
    gold_rows_per_pass = DEFAULT_PER_DEVICE

    def _gold_passes(self, rows: Sequence[GoldRow]) -> list[list[GoldRow]]:
        """Equally many on all ranks, or collectives would hang. So some may be empty."""
        if limit := self.micro_batch_limit:
            sequences = [row.tokens for row in rows]
            passes = [[rows[n] for n in members] for members in cut_into_micro_batches(sequences, sequences, limit)]
        else:
            size, ordered = self.gold_rows_per_pass, sorted(rows, key=lambda row: len(row.tokens))
            passes = [ordered[start : start + size] for start in range(0, len(ordered), size)]
        return passes + [[]] * (max(ranks.gather(len(passes))) - len(passes))

    def _padded(self, rows: Sequence[GoldRow]) -> dict[str, Tensor]:
        def padded(values: list[Any], filler: int) -> Tensor:
            tensors = [torch.as_tensor(row) for row in values or [[filler] * 2]]
            return pad_sequence(tensors, True, filler).to(self.args.device)

        return {
            "input_ids": padded([row.tokens for row in rows], 0),
            "attention_mask": padded([[1] * len(row.tokens) for row in rows] or [[1, 1]], 0),
            "labels": padded([row.labels for row in rows], IGNORED),
        }

    def _score_gold(self, model: nn.Module, rows: Sequence[GoldRow], **options: object) -> ModelOutput:
        """What TRL's fused head gives for the learned tokens."""
        with self.accelerator.autocast():
            if not self.micro_batch_limit:
                return model(**self._padded(rows), **options, fused_lm_head=True)
            sequences, labels = [row.tokens for row in rows], [row.labels for row in rows]
            return shared_label_scores(model, self.transformers_model(model), sequences, labels)
