"""Attention over a prefix tree, plugged into transformers' attention interface.

One dense mask over the tree would cost the square of all its tokens. Here it is cut into blocks, and each block
sees only its own ancestors, so attention costs about what the longest rows would cost alone.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from typing import Any, Protocol

import numpy as np
import torch
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.functional import pad, scaled_dot_product_attention
from transformers import AttentionInterface, PreTrainedModel

from grpo_recipes.engine.sharing.cpu_attention import tiled_attention, tiling_pays
from grpo_recipes.engine.sharing.cpu_products import onednn_products
from grpo_recipes.engine.sharing.linears import lean_adapters, replaced_forwards
from grpo_recipes.engine.sharing.prefix_cache import NO_PREFIX, PrefixCache
from grpo_recipes.engine.sharing.tree import Branch, Tokens, Tree
from grpo_recipes.system.replaced import replaced

_IMPLEMENTATION = "shared_prompts"
# Short branches are joined up to this many tokens: fewer calls, against more pairs that are masked out.
_BLOCK_TOKENS = 256
MASK_ALIGNMENT = 16
# cuDNN's kernel builds a plan for each new shape, and no two trees have the same shape.
_KERNELS = [SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]


class UnsupportedAttention(Exception):
    pass


class Layout(Protocol):
    """Knows which keys each query sees. Takes and returns [batch, heads, tokens, head size]."""

    def attend(self, layer: int, query: Tensor, key: Tensor, value: Tensor, scale: float) -> Tensor: ...


def _attention(
    module: Any, query: Tensor, key: Tensor, value: Tensor, attention_mask: Tensor | None, **options: Any
) -> tuple[Tensor, None]:
    extras = (attention_mask, *(options.get(name) for name in ("softcap", "s_aux", "position_bias")))
    if "prompt_layout" not in options or any(extra is not None for extra in extras):
        raise UnsupportedAttention("the model's attention has terms of its own")
    layout: Layout = options["prompt_layout"]
    scale = options.get("scaling") or query.size(-1) ** -0.5
    return layout.attend(module.layer_idx, query, key, value, scale).transpose(1, 2).contiguous(), None


AttentionInterface.register(_IMPLEMENTATION, _attention)


@contextmanager
def layout_attention(model: PreTrainedModel, lean: bool = True) -> Iterator[None]:
    """Inside, the model takes `prompt_layout=`. Activation checkpointing needs the backward pass inside too.

    With `lean`, its matrix products and its adapters take the quicker ways that we know.
    """
    with (
        replaced(model.config, "_attn_implementation", _IMPLEMENTATION),
        sdpa_kernel(_KERNELS),
        onednn_products(model) if lean else nullcontext(),
        replaced_forwards(lean_adapters(model) if lean else {}),
    ):
        yield


class TreeLayout:
    """`prefix` is what the tree was built on. `keep` is given each layer's keys and values, of all nodes."""

    def __init__(
        self,
        tree: Tree,
        device: torch.device,
        prefix: PrefixCache = NO_PREFIX,
        keep: Callable[[int, Tensor, Tensor], None] | None = None,
    ) -> None:
        self.inputs = {
            "input_ids": torch.from_numpy(tree.tokens)[None].to(device),
            "position_ids": torch.from_numpy(tree.positions)[None].to(device),
            "use_cache": False,
        }
        self.layers_seen: set[int] = set()
        self._blocks = list(_blocks(tree.branches, device))
        self._prefix, self._keep = prefix, keep

    def attend(self, layer: int, query: Tensor, key: Tensor, value: Tensor, scale: float) -> Tensor:
        self.layers_seen.add(layer)
        if self._prefix.nodes:
            prefix_key, prefix_value = self._prefix.states[layer]
            key, value = torch.cat([prefix_key, key], dim=2), torch.cat([prefix_value, value], dim=2)
        if self._keep:
            self._keep(layer, key, value)
        # Split, not sliced: the gradient of each slice would be filled up to the size of all queries.
        queries = query.split([block.tokens for block in self._blocks], dim=2)
        # Joined along the tokens of [batch, tokens, heads, size], the order in which the model wants them.
        outputs = [
            block.attend(own, key, value, scale).transpose(1, 2)
            for block, own in zip(self._blocks, queries, strict=True)
        ]
        return (torch.cat(outputs, dim=1) if len(outputs) > 1 else outputs[0]).transpose(1, 2)


class _CausalBlock:
    """A branch longer than its ancestry. Idle queries for the ancestors cost less than a mask would."""

    def __init__(self, branch: Branch, device: torch.device) -> None:
        self.tokens, self._skip = branch.stop - branch.start, len(branch.ancestors)
        self._nodes = _selector(np.concatenate([branch.ancestors, np.arange(branch.start, branch.stop)]), device)

    def attend(self, query: Tensor, key: Tensor, value: Tensor, scale: float) -> Tensor:
        key, value = _select(key, self._nodes), _select(value, self._nodes)
        if tiling_pays(value):
            return tiled_attention(query, key, value, scale)
        query = pad(query, (0, 0, self._skip, 0)) if self._skip else query
        if value.is_cuda and value.dtype == torch.float32:
            # CUDA's only float32 kernel with linear memory needs as many key heads as query heads.
            key, value = (states.repeat_interleave(query.size(1) // key.size(1), 1) for states in (key, value))
        output = scaled_dot_product_attention(query, key, value, is_causal=True, scale=scale, enable_gqa=True)
        return output[:, :, self._skip :]


class _MaskedBlock:
    """Neighbouring short branches, against the ancestors of any of them."""

    def __init__(self, branches: Sequence[Branch], device: torch.device) -> None:
        start, stop = branches[0].start, branches[-1].stop
        nodes = np.unique(np.concatenate([np.arange(start, stop), *(branch.ancestors for branch in branches)]))
        visible = np.zeros((stop - start, len(nodes)), bool)
        first_own = len(nodes) - (stop - start)
        for branch in branches:
            low, high = branch.start - start, branch.stop - start
            visible[low:high, np.searchsorted(nodes, branch.ancestors)] = True
            visible[low:high, first_own + low : first_own + high] = np.tri(high - low, dtype=bool)
        self.tokens = stop - start
        self._nodes = _selector(nodes, device)
        self._visible = torch.from_numpy(visible).to(device)
        self._masks: dict[tuple[int, torch.dtype], Tensor] = {}

    def attend(self, query: Tensor, key: Tensor, value: Tensor, scale: float) -> Tensor:
        key, value = _select(key, self._nodes), _select(value, self._nodes)
        if tiling_pays(value):
            return tiled_attention(query, key, value, scale, self._mask(1, value.dtype)[0, 0])
        _, heads, tokens, size = query.shape
        repeats = heads // key.size(1)
        # Query heads that share a key head become more rows, so keys and values are not copied for each.
        output = scaled_dot_product_attention(
            query.reshape(1, key.size(1), repeats * tokens, size),
            key,
            value,
            attn_mask=self._mask(repeats, value.dtype),
            scale=scale,
        )
        return output.reshape(1, heads, tokens, -1)

    def _mask(self, repeats: int, dtype: torch.dtype) -> Tensor:
        """Additive and aligned, or the kernel would make and keep a converted copy in every layer."""
        if (repeats, dtype) not in self._masks:
            rows, columns = self._visible.shape
            padded = -(-columns // MASK_ALIGNMENT) * MASK_ALIGNMENT
            mask = torch.zeros(repeats * rows, padded, dtype=dtype, device=self._visible.device)[:, :columns]
            self._masks[repeats, dtype] = mask.masked_fill_(~self._visible.repeat(repeats, 1), -torch.inf)[None, None]
        return self._masks[repeats, dtype]


def _blocks(branches: Sequence[Branch], device: torch.device) -> Iterator[_CausalBlock | _MaskedBlock]:
    waiting: list[Branch] = []
    for branch in branches:
        causal = branch.stop - branch.start >= len(branch.ancestors)
        if waiting and (causal or branch.stop - waiting[0].start > _BLOCK_TOKENS):
            yield _MaskedBlock(waiting, device)
            waiting = []
        if causal:
            yield _CausalBlock(branch, device)
        else:
            waiting.append(branch)
    if waiting:
        yield _MaskedBlock(waiting, device)


def _selector(nodes: Tokens, device: torch.device) -> slice | Tensor:
    unbroken = nodes[-1] - nodes[0] + 1 == len(nodes)
    return slice(int(nodes[0]), int(nodes[-1]) + 1) if unbroken else torch.from_numpy(nodes).to(device)


def _select(states: Tensor, nodes: slice | Tensor) -> Tensor:
    return states[:, :, nodes] if isinstance(nodes, slice) else states.index_select(2, nodes)
