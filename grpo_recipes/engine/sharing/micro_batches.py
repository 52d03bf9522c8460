"""Regroups an optimizer step's rows into micro-batches that keep each group together."""

import dataclasses
import statistics
from collections.abc import Sequence

import torch
from torch import Tensor

from grpo_recipes.config.batch import DEFAULT_PER_DEVICE
from grpo_recipes.engine.sharing.log_probs import Rows
from grpo_recipes.engine.sharing.prefix_cache import NO_PREFIX, PrefixCache
from grpo_recipes.engine.sharing.prompt_graph import PromptGraph
from grpo_recipes.engine.sharing.tree import MicroBatchLimit, cut_into_micro_batches
from grpo_recipes.run.run import Run
from grpo_recipes.system import ranks

_SMALLEST_DEFAULT_TOKENS = 1024
# The backward pass goes through the whole graph. If a smaller share is needed, computing that again is quicker.
_LEAST_USE_OF_GRAPH = 0.6


def micro_batch_limit(run: Run, longest_prompt_tokens: int, planned_tokens: int | None = None) -> MicroBatchLimit:
    """Unless set or planned, the tokens of stock TRL's largest micro-batch, so that sharing needs no more memory."""
    stock = (run.batch.per_device or DEFAULT_PER_DEVICE) * (longest_prompt_tokens + run.max_completion_tokens)
    return MicroBatchLimit(
        run.batch.max_tokens or planned_tokens or max(stock, _SMALLEST_DEFAULT_TOKENS), run.batch.per_device
    )


def cut_rows(rows: Rows, wanted: Sequence[int], limit: MicroBatchLimit, prefix: PrefixCache) -> list[list[int]]:
    """Each micro-batch's row numbers."""
    wanted = [row for row in wanted if len(rows.completions[row])]
    inputs = rows.inputs()
    prompts = [rows.prompts[row] for row in wanted]
    lengths = [len(prefix.path(prompt[:-1])) for prompt in prompts]
    cut = cut_into_micro_batches(prompts, [inputs[row] for row in wanted], limit, lengths)
    return [[wanted[index] for index in indices] for indices in cut]


def aligned(mine: list[list[int]]) -> list[tuple[list[int], int]]:
    """Each micro-batch's row numbers and height. Counts and heights are alike on all ranks, or collectives hang."""
    everyone = ranks.gather([len(members) for members in mine])
    # Even with no signal at all there is a micro-batch: the optimizer must see zero gradients, not missing ones.
    count = max(1, *map(len, everyone))
    heights = [max([1, *(sizes[index] for sizes in everyone if index < len(sizes))]) for index in range(count)]
    return list(zip(mine + [[]] * (count - len(mine)), heights, strict=True))


def take_rows(values: Tensor, members: Sequence[int], height: int) -> Tensor:
    """The rows of zeros that fill the height are masked out, and cost nothing in a tree."""
    return torch.cat([values[list(members)], values.new_zeros(height - len(members), *values.shape[1:])])


def training_micro_batches(
    batch: dict[str, Tensor], limit: MicroBatchLimit, skip_without_signal: bool, prompt_graph: PromptGraph | None
) -> list[tuple[dict[str, Tensor], PromptGraph | None]]:
    """Those that build on the prompts' graph come first, so that it is freed before the others need the memory."""
    rows = Rows.unpad(
        torch.cat([batch["prompt_ids"], batch["completion_ids"]], dim=1),
        torch.cat([batch["prompt_mask"], batch["completion_mask"]], dim=1),
        batch["completion_ids"].size(1),
    )
    has_signal = batch["advantages"].view(len(rows.prompts), -1).any(dim=1).tolist()
    wanted = [row for row, signal in enumerate(has_signal) if signal or not skip_without_signal]
    first = _cut_on_graph(rows, wanted, limit, prompt_graph) if prompt_graph else []
    served = {row for members in first for row in members}
    others = cut_rows(rows, [row for row in wanted if row not in served], limit, NO_PREFIX)
    if prompt_graph and prompt_graph.in_step:
        first = _filled(first)
    micro_batches = []
    for number, (members, height) in enumerate(aligned(first + others)):
        tensors = {key: take_rows(value, members, height) if value.dim() else value for key, value in batch.items()}
        micro_batches.append((tensors, prompt_graph if number < len(first) else None))
    return micro_batches


def _cut_on_graph(rows: Rows, wanted: list[int], limit: MicroBatchLimit, graph: PromptGraph) -> list[list[int]]:
    """The micro-batches of the rows that build on the graph. There are none if they need too little of it."""
    served = [row for row in wanted if len(rows.completions[row]) and graph.holds(rows.prompts[row])]
    share = graph.share_used([rows.prompts[row] for row in served])
    if (statistics.fmean(ranks.gather(share)) if graph.in_step else share) < _LEAST_USE_OF_GRAPH:
        return []
    rest = dataclasses.replace(limit, tokens=limit.tokens - graph.detached.nodes)
    return cut_rows(rows, served, rest, graph.detached)


def _filled(mine: list[list[int]]) -> list[list[int]]:
    """With empty micro-batches, up to the largest number on any rank."""
    return mine + [[]] * (max(ranks.gather(len(mine))) - len(mine))
