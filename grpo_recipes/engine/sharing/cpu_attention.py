"""Attention in bfloat16 on a CPU without AMX, where torch's own kernel is no quicker than in float32."""

from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

from grpo_recipes.system.host import cpu_has_amx, cpu_has_bfloat16

# Smaller tiles skip more of the masked half, and take more calls.
_TILE_TOKENS = 96


def tiling_pays(value: Tensor) -> bool:
    in_bfloat16 = value.is_cpu and value.dtype == torch.bfloat16 and cpu_has_bfloat16()
    return in_bfloat16 and not cpu_has_amx()


def tiled_attention(query: Tensor, key: Tensor, value: Tensor, scale: float, mask: Tensor | None = None) -> Tensor:
    """Takes [1, heads, tokens, head size]. The queries are those of the last keys, and see no later ones.

    A `mask` of [queries, keys] is added to the scores. It must hide the later keys too.
    """
    _, heads, tokens, _ = query.shape
    # The query heads that share a key head become neighbouring rows, so a tile is one matrix for each key head.
    rows = query[0].unflatten(0, (key.size(1), -1)).transpose(1, 2)
    states = (tensor.to(value.dtype).contiguous() for tensor in (rows, key[0], value[0]))
    return _Tiled.apply(*states, scale, mask).transpose(1, 2).reshape(1, heads, tokens, -1)


class _Tiled(torch.autograd.Function):
    """The backward pass computes the weights again, so that memory stays linear in the length."""

    @staticmethod
    def forward(ctx: Any, query: Tensor, key: Tensor, value: Tensor, scale: float, mask: Tensor | None) -> Tensor:
        ctx.save_for_backward(query, key, value)
        ctx.scale, ctx.mask = scale, mask
        tiles = [weights @ value[:, :seen] for _, seen, weights in _tiles(query, key, scale, mask)]
        return torch.cat(tiles, dim=1).unflatten(1, query.shape[1:3])

    @staticmethod
    def backward(ctx: Any, to_output: Tensor) -> tuple[Tensor, Tensor, Tensor, None, None]:
        query, key, value = ctx.saved_tensors
        # The sums over the tiles are in float32.
        to_query, to_key, to_value = [], torch.zeros_like(key).float(), torch.zeros_like(value).float()
        for own, seen, weights in _tiles(query, key, ctx.scale, ctx.mask):
            to_tile = to_output[:, own].flatten(1, 2)
            to_scores = torch._softmax_backward_data(to_tile @ value[:, :seen].mT, weights, -1, weights.dtype)
            to_query.append(to_scores @ key[:, :seen])
            to_key[:, :seen] += to_scores.mT @ query[:, own].flatten(1, 2)
            to_value[:, :seen] += weights.mT @ to_tile
        return torch.cat(to_query, dim=1).view_as(query) * ctx.scale, to_key * ctx.scale, to_value, None, None


def _tiles(query: Tensor, key: Tensor, scale: float, mask: Tensor | None) -> Iterator[tuple[slice, int, Tensor]]:
    """Each tile's queries, the number of keys that its last one sees, and its attention weights."""
    _, tokens, repeats, _ = query.shape
    causal = query.new_full((_TILE_TOKENS, _TILE_TOKENS), -torch.inf).triu(1)
    for start in range(0, tokens, _TILE_TOKENS):
        own = slice(start, min(start + _TILE_TOKENS, tokens))
        width, seen = own.stop - start, key.size(1) - tokens + own.stop
        scores = (query[:, own].flatten(1, 2) * scale) @ key[:, :seen].mT
        hidden = causal[:width, :width] if mask is None else mask[own, :seen]
        scores.unflatten(1, (width, repeats))[..., -hidden.size(1) :].add_(hidden[:, None])
        yield own, seen, scores.softmax(-1)
