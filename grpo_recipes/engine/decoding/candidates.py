"""Limits sampling to the likeliest tokens and records which those were, so that the loss can do the same."""

import torch
from torch import Tensor

from grpo_recipes.engine.decoding.completions import Completions, Sizes

_NONE = -1


class Candidates:
    """Holds up to `count` tokens for each position of each row."""

    def __init__(self, count: int, sizes: Sizes, device: torch.device) -> None:
        self._count = count
        self._tokens = torch.full((sizes.places, sizes.positions, count), _NONE, device=device)

    def likeliest(self, scores: Tensor) -> tuple[Tensor, Tensor]:
        """The scores and tokens of the candidates. A token that a logits processor has removed is none."""
        best, tokens = scores.topk(min(self._count, scores.size(1)))
        return best, tokens.masked_fill(best == -torch.inf, _NONE)

    def record(self, completions: Completions, tokens: Tensor) -> None:
        """Takes [groups, width, depth, count], before the pass is accepted. A later pass overwrites what is not."""
        positions = completions.length[..., None] + completions.depths
        self._tokens[completions.number[..., None], positions, : tokens.size(-1)] = tokens

    def of(self, completions: list[list[int]]) -> list[list[list[int]]]:
        recorded = self._tokens.cpu()
        return [
            [[token for token in tokens if token != _NONE] for tokens in recorded[row, : len(completion)].tolist()]
            for row, completion in enumerate(completions)
        ]
