"""Attention over a prefix tree, plugged into transformers' attention interface."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from typing import Any, Protocol

import torch
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel
from transformers import AttentionInterface, PreTrainedModel

from grpo_recipes.engine.sharing.blocks import BlockAttention
from grpo_recipes.engine.sharing.cpu_products import onednn_products
from grpo_recipes.engine.sharing.linears import lean_adapters, replaced_forwards
from grpo_recipes.engine.sharing.prefix_cache import NO_PREFIX, PrefixCache
from grpo_recipes.engine.sharing.tree import Tree
from grpo_recipes.system.replaced import replaced

_IMPLEMENTATION = "shared_prompts"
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
        self._attention = BlockAttention(tree.branches, device, batched=device.type != "cpu")
        self._prefix, self._keep = prefix, keep

    def attend(self, layer: int, query: Tensor, key: Tensor, value: Tensor, scale: float) -> Tensor:
        self.layers_seen.add(layer)
        if self._prefix.nodes:
            prefix_key, prefix_value = self._prefix.states[layer]
            key, value = torch.cat([prefix_key, key], dim=2), torch.cat([prefix_value, value], dim=2)
        if self._keep:
            self._keep(layer, key, value)
        return self._attention(query, key, value, scale)
