"""Cuts a prefix tree's attention into blocks, and gives blocks of like size to the kernel in one call.

One dense mask over the tree would cost the square of all its tokens. A block sees only its own ancestors, so attention
costs about what the longest rows would cost alone. torch's kernels for unequal lengths would need no padding, but have
no backward pass on a CPU, where the tests compare gradients.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn.functional import pad, scaled_dot_product_attention

from grpo_recipes.engine.shape import MOST_PADDING
from grpo_recipes.engine.sharing.cpu_attention import tiled_attention, tiling_pays
from grpo_recipes.engine.sharing.tree import Branch, Tokens

# Short branches are joined up to this many tokens: fewer blocks, against more pairs that are masked out.
_BLOCK_TOKENS = 256
MASK_ALIGNMENT = 16


@dataclass(frozen=True)
class _Block:
    """The nodes of its queries and of its keys. Without `visible`, which is [queries, keys], it is causal."""

    queries: Tokens
    keys: Tokens
    visible: NDArray[np.bool_] | None = None


class BlockAttention:
    """`batched` suits a GPU, which would wait for the host between many small calls. Padding would slow a CPU."""

    def __init__(self, branches: Sequence[Branch], device: torch.device, batched: bool) -> None:
        blocks = list(_blocks(branches))
        batches = _batches(blocks) if batched else [[block] for block in blocks]
        self._calls = [_Causal(each, device) if each[0].visible is None else _Masked(each, device) for each in batches]
        # The nodes of an earlier tree have keys and no queries.
        order = np.concatenate([call.queries.ravel() for call in self._calls]) - branches[0].start
        self._queries = _selector(order, device)
        self._outputs = _selector(np.argsort(order, kind="stable")[(order < 0).sum() :], device)

    def __call__(self, query: Tensor, key: Tensor, value: Tensor, scale: float) -> Tensor:
        """Takes and returns [1, heads, nodes, head size]."""
        # Split, not sliced: the gradient of each slice would be filled up to the size of all queries.
        queries = _select(query, self._queries, 2).split([call.queries.size for call in self._calls], dim=2)
        outputs = []
        for call, own in zip(self._calls, queries, strict=True):
            blocks = len(call.queries)
            keys, values = (_by_block(_select(states, call.keys, 2), blocks) for states in (key, value))
            output = call.attend(_by_block(own, blocks), keys, values, scale)
            # Joined along the tokens of [tokens, heads, size], the order in which the model wants them.
            outputs.append(output.transpose(1, 2).flatten(0, 1))
        joined = torch.cat(outputs) if len(outputs) > 1 else outputs[0]
        return _select(joined, self._outputs, 0)[None].transpose(1, 2)


class _Causal:
    """Branches that are longer than their ancestry. Idle queries for the ancestors cost less than a mask would."""

    def __init__(self, blocks: Sequence[_Block], device: torch.device) -> None:
        ancestors = [len(block.keys) - len(block.queries) for block in blocks]
        self._skip = min(ancestors)
        idle = [np.full(count - self._skip, -1) for count in ancestors]
        self.queries = _table([np.concatenate([gap, block.queries]) for gap, block in zip(idle, blocks, strict=True)])
        self.keys = _selector(_table([block.keys for block in blocks]).ravel(), device)

    def attend(self, query: Tensor, key: Tensor, value: Tensor, scale: float) -> Tensor:
        if tiling_pays(value) and len(query) == 1:
            return tiled_attention(query, key, value, scale)
        query = pad(query, (0, 0, self._skip, 0)) if self._skip else query
        if value.is_cuda and value.dtype == torch.float32:
            # CUDA's only float32 kernel with linear memory needs as many key heads as query heads.
            key, value = (states.repeat_interleave(query.size(1) // key.size(1), 1) for states in (key, value))
        output = scaled_dot_product_attention(query, key, value, is_causal=True, scale=scale, enable_gqa=True)
        return output[:, :, self._skip :]


class _Masked:
    """Each block has neighbouring short branches, against the ancestors of any of them."""

    def __init__(self, blocks: Sequence[_Block], device: torch.device) -> None:
        self.queries, keys = _table([block.queries for block in blocks]), _table([block.keys for block in blocks])
        self.keys = _selector(keys.ravel(), device)
        visible = np.zeros((*self.queries.shape, keys.shape[1]), bool)
        visible[:, :, 0] = True  # A query that only pads must see something too, or its output is not a number.
        for table, block in zip(visible, blocks, strict=True):
            table[: len(block.queries), : len(block.keys)] = block.visible
        self._visible = torch.from_numpy(visible).to(device)
        self._masks: dict[tuple[int, torch.dtype], Tensor] = {}

    def attend(self, query: Tensor, key: Tensor, value: Tensor, scale: float) -> Tensor:
        if tiling_pays(value) and len(query) == 1:
            return tiled_attention(query, key, value, scale, self._mask(1, value.dtype)[0, 0])
        blocks, heads, tokens, size = query.shape
        repeats = heads // key.size(1)
        # Query heads that share a key head become more rows, so keys and values are not copied for each.
        output = scaled_dot_product_attention(
            query.reshape(blocks, key.size(1), repeats * tokens, size),
            key,
            value,
            attn_mask=self._mask(repeats, value.dtype),
            scale=scale,
        )
        return output.reshape(blocks, heads, tokens, -1)

    def _mask(self, repeats: int, dtype: torch.dtype) -> Tensor:
        """Additive and aligned, or the kernel would make and keep a converted copy in every layer."""
        if (repeats, dtype) not in self._masks:
            blocks, rows, columns = self._visible.shape
            padded = -(-columns // MASK_ALIGNMENT) * MASK_ALIGNMENT
            mask = torch.zeros(blocks, repeats * rows, padded, dtype=dtype, device=self._visible.device)[..., :columns]
            self._masks[repeats, dtype] = mask.masked_fill_(~self._visible.repeat(1, repeats, 1), -torch.inf)[:, None]
        return self._masks[repeats, dtype]


def _blocks(branches: Sequence[Branch]) -> Iterator[_Block]:
    waiting: list[Branch] = []
    for branch in branches:
        causal = branch.stop - branch.start >= len(branch.ancestors)
        if waiting and (causal or branch.stop - waiting[0].start > _BLOCK_TOKENS):
            yield _joined(waiting)
            waiting = []
        if causal:
            own = np.arange(branch.start, branch.stop)
            yield _Block(own, np.concatenate([branch.ancestors, own]))
        else:
            waiting.append(branch)
    if waiting:
        yield _joined(waiting)


def _joined(branches: Sequence[Branch]) -> _Block:
    own = np.arange(branches[0].start, branches[-1].stop)
    keys = np.unique(np.concatenate([own, *(branch.ancestors for branch in branches)]))
    visible = np.zeros((len(own), len(keys)), bool)
    first_own = len(keys) - len(own)
    for branch in branches:
        low, high = branch.start - own[0], branch.stop - own[0]
        visible[low:high, np.searchsorted(keys, branch.ancestors)] = True
        visible[low:high, first_own + low : first_own + high] = np.tri(high - low, dtype=bool)
    return _Block(own, keys, visible)


def _batches(blocks: Sequence[_Block]) -> list[list[_Block]]:
    """From the longest down, each block joins the first batch of its kind that it fits."""
    batches: list[list[_Block]] = []
    for block in sorted(blocks, key=lambda block: -len(block.keys)):
        batch = next((batch for batch in batches if _fit_together([*batch, block])), None)
        if batch:
            batch.append(block)
        else:
            batches.append([block])
    return batches


def _fit_together(blocks: Sequence[_Block]) -> bool:
    if (blocks[0].visible is None) != (blocks[-1].visible is None):
        return False
    queries, keys = [len(block.queries) for block in blocks], [len(block.keys) for block in blocks]
    return len(blocks) * (max(queries) + max(keys)) <= (1 + MOST_PADDING) * (sum(queries) + sum(keys))


def _table(rows: Sequence[Tokens]) -> Tokens:
    """Padded on the right with -1."""
    table = np.full((len(rows), max(map(len, rows))), -1)
    for place, row in zip(table, rows, strict=True):
        place[: len(row)] = row
    return table


def _by_block(states: Tensor, blocks: int) -> Tensor:
    """From [1, heads, all tokens, size] to [blocks, heads, tokens, size]."""
    return states.squeeze(0).unflatten(1, (blocks, -1)).transpose(0, 1)


def _selector(places: Tokens, device: torch.device) -> slice | Tensor:
    """Where it only pads, it takes the first."""
    places = places.clip(min=0)
    if (np.diff(places) == 1).all():
        return slice(int(places[0]), int(places[-1]) + 1)
    return torch.from_numpy(places).to(device)


def _select(states: Tensor, places: slice | Tensor, dim: int) -> Tensor:
    if isinstance(places, Tensor):
        return states.index_select(dim, places)
    length = places.stop - places.start
    # Even a slice of everything would copy its gradient.
    return states if length == states.size(dim) else states.narrow(dim, places.start, length)
