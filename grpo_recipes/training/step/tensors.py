"""Lays trajectories out as the padded tensors that TRL's loss reads."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor
from trl.trainer.utils import pad, permute_sequence_dict, split_tensor_dict

from grpo_recipes.training.step.groups import Completion, Targets, Trajectory

# By TRL's names. Each has a row for every completion, except for `num_items_in_batch`.
Tensors = dict[str, Tensor]


def to_tensors(trajectories: Sequence[Trajectory], targets: Targets, pad_token: int, multiple: int | None) -> Tensors:
    """Each length is padded to a `multiple`. A trajectory that is not learned keeps its row, with an empty mask."""
    completions = [trajectory.completion for trajectory in trajectories]
    tensors = completion_tensors(completions, pad_token, multiple)
    learned = torch.tensor([each in targets.advantages and not each.masked for each in trajectories])
    tensors["completion_mask"] *= learned[:, None]
    advantages = [torch.tensor(targets.advantages.get(each, 0), dtype=torch.float32) for each in trajectories]
    # Decided by all ranks' trajectories, since TRL gathers figures whose shape follows from it.
    if any(isinstance(advantage, Sequence) for advantage in targets.advantages.values()):
        by_token = [value.expand(len(each.tokens)) for value, each in zip(advantages, completions, strict=True)]
        tensors["advantages"] = pad(by_token, 0, "right", multiple)
    else:
        tensors["advantages"] = torch.stack(advantages)
    return tensors


def completion_tensors(completions: Sequence[Completion], pad_token: int, multiple: int | None) -> Tensors:
    """All that is known before an objective has chosen what to learn."""

    def padded(rows: Sequence[Sequence[float] | Tensor], filler: float, side: str = "right") -> Tensor:
        return pad([torch.as_tensor(row) for row in rows], filler, side, multiple)

    tensors = {
        "prompt_ids": padded([each.prompt for each in completions], pad_token, "left"),
        "prompt_mask": padded([[1] * len(each.prompt) for each in completions], 0, "left"),
        "completion_ids": padded([each.tokens for each in completions], pad_token),
        "completion_mask": padded([[1] * len(each.tokens) for each in completions], 0),
        "tool_mask": padded([each.mask for each in completions], 1),
    }
    if completions[0].log_probs is not None:
        # vLLM gives None for a log-probability that is not a number.
        log_probs = [[math.nan if value is None else value for value in each.log_probs or ()] for each in completions]
        tensors["sampling_per_token_logps"] = padded(log_probs, 0)
    if completions[0].candidates is not None:
        candidates = [pad(list(map(torch.tensor, each.candidates or ())), -1) for each in completions]
        tensors["sampling_mask"] = padded(candidates, -1)
    return tensors


def split_evenly(tensors: Tensors, parts: int, multiple: int | None) -> list[Tensors]:
    """TRL's micro-batches: completions of similar length together, each padded only to its own longest."""
    order = tensors["completion_mask"].sum(dim=1).argsort(stable=True).cpu()
    return [_trimmed(part, multiple or 1) for part in split_tensor_dict(permute_sequence_dict(tensors, order), parts)]


def _trimmed(tensors: Tensors, multiple: int) -> Tensors:
    longest = max(int(tensors["completion_mask"].sum(dim=1).max()), 1)
    length = math.ceil(longest / multiple) * multiple
    return {
        name: values[:, :length] if values.dim() > 1 and not name.startswith("prompt_") else values
        for name, values in tensors.items()
    }
