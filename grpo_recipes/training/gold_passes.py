"""Takes gold answers through the model, for the supervised stage and for guided GRPO."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence
from transformers.utils import ModelOutput

from grpo_recipes.engine.sharing.log_probs import IGNORED, shared_label_scores
from grpo_recipes.engine.sharing.tree import MicroBatchLimit, cut_into_micro_batches
from grpo_recipes.system import ranks
from grpo_recipes.training.gold import GoldRow
from grpo_recipes.training.resumable import ResumableTrainer


def cut_gold(rows: Sequence[GoldRow], limit: MicroBatchLimit | None, rows_per_pass: int) -> list[list[GoldRow]]:
    """Equally many passes on all ranks, or collectives would hang. So some may be empty."""
    if limit:
        sequences = [row.tokens for row in rows]
        passes = [[rows[n] for n in members] for members in cut_into_micro_batches(sequences, sequences, limit)]
    else:
        ordered = sorted(rows, key=lambda row: len(row.tokens))
        passes = [ordered[start : start + rows_per_pass] for start in range(0, len(ordered), rows_per_pass)]
    return passes + [[]] * (max(ranks.gather(len(passes))) - len(passes))


def score_gold(trainer: ResumableTrainer, model: nn.Module, rows: Sequence[GoldRow], **options: object) -> ModelOutput:
    """What TRL's fused head gives for the learned tokens."""
    with trainer.accelerator.autocast():
        if not trainer.micro_batch_limit:
            return model(**_padded(rows, trainer.args.device), **options, fused_lm_head=True)
        sequences, labels = [row.tokens for row in rows], [row.labels for row in rows]
        return shared_label_scores(model, trainer.transformers_model(model), sequences, labels)


def _padded(rows: Sequence[GoldRow], device: torch.device) -> dict[str, Tensor]:
    """An empty pass gets one row of two tokens, of which none is learned."""

    def padded(values: list[Any], filler: int) -> Tensor:
        tensors = [torch.as_tensor(row) for row in values or [[filler] * 2]]
        return pad_sequence(tensors, True, filler).to(device)

    return {
        "input_ids": padded([row.tokens for row in rows], 0),
        "attention_mask": padded([[1] * len(row.tokens) for row in rows] or [[1, 1]], 0),
        "labels": padded([row.labels for row in rows], IGNORED),
    }
