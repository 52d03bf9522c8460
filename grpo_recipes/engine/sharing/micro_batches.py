"""Regroups an optimizer step's rows into micro-batches that keep each group together."""

from collections.abc import Iterator, Sequence

import torch
from torch import Tensor

from grpo_recipes.config.batch import DEFAULT_PER_DEVICE
from grpo_recipes.core import ranks
from grpo_recipes.engine.sharing.log_probs import Rows
from grpo_recipes.engine.sharing.tree import MicroBatchLimit, cut_into_micro_batches
from grpo_recipes.run.run import Run

_SMALLEST_DEFAULT_TOKENS = 1024


def micro_batch_limit(run: Run, longest_prompt_tokens: int) -> MicroBatchLimit:
    """By default, the tokens of stock TRL's largest micro-batch, so that sharing needs no more memory."""
    stock = (run.batch.per_device or DEFAULT_PER_DEVICE) * (longest_prompt_tokens + run.max_completion_tokens)
    return MicroBatchLimit(run.batch.max_tokens or max(stock, _SMALLEST_DEFAULT_TOKENS), run.batch.per_device)


def aligned_micro_batches(rows: Rows, wanted: Sequence[int], limit: MicroBatchLimit) -> list[tuple[list[int], int]]:
    """Each micro-batch's row numbers and height. Counts and heights are alike on all ranks, or collectives hang."""
    wanted = [row for row in wanted if len(rows.completions[row])]
    inputs = rows.inputs()
    cut = cut_into_micro_batches([rows.prompts[row] for row in wanted], [inputs[row] for row in wanted], limit)
    mine = [[wanted[index] for index in indices] for indices in cut]
    everyone = ranks.gather([len(members) for members in mine])
    # Even with no signal at all there is a micro-batch: the optimizer must see zero gradients, not missing ones.
    count = max(1, *map(len, everyone))
    heights = [max([1, *(sizes[index] for sizes in everyone if index < len(sizes))]) for index in range(count)]
    return list(zip(mine + [[]] * (count - len(mine)), heights, strict=True))


def take_rows(values: Tensor, members: Sequence[int], height: int) -> Tensor:
    """The rows of zeros that fill the height are masked out, and cost nothing in a tree."""
    return torch.cat([values[list(members)], values.new_zeros(height - len(members), *values.shape[1:])])


def training_micro_batches(
    batch: dict[str, Tensor], limit: MicroBatchLimit, skip_without_signal: bool
) -> Iterator[dict[str, Tensor]]:
    rows = Rows.unpad(
        torch.cat([batch["prompt_ids"], batch["completion_ids"]], dim=1),
        torch.cat([batch["prompt_mask"], batch["completion_mask"]], dim=1),
        batch["completion_ids"].size(1),
    )
    wanted = [row for row, advantage in enumerate(batch["advantages"].tolist()) if advantage or not skip_without_signal]
    for members, height in aligned_micro_batches(rows, wanted, limit):
        yield {key: take_rows(value, members, height) if value.dim() else value for key, value in batch.items()}
