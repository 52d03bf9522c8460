"""Layers for decoding that take fewer operations than the model's own. Its weights are only read, so cannot drift."""

import functools
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import nn
from torch.nn.functional import linear, rms_norm
from transformers import PreTrainedModel

from grpo_recipes.engine.sharing.linears import Forward, adapters, plain_linears, replaced_forwards, with_adapters

LARGEST_COPY_BYTES = 4 << 30
_TYPICAL_ROWS = 16
# These multiply by their weight and nothing else. Gemma's, for example, adds 1 to it.
_PLAIN_NORMS = {f"{family}RMSNorm" for family in ("Llama", "Mistral", "Phi3", "Qwen2", "Qwen3", "SmolLM3", "Granite")}


class LeanLayers:
    """They are made at the first use, and hold for as long as the weights stay the same."""

    def __init__(self) -> None:
        self._forwards: dict[nn.Module, Forward] = {}
        self._all_packed = False

    @contextmanager
    def applied(self, model: PreTrainedModel) -> Iterator[bool]:
        """Yields whether every matrix is packed for oneDNN."""
        if not self._forwards:
            layers, packs = list(plain_linears(model)), _packing_pays(model)
            self._forwards = {layer: _linear(layer, packs) for layer in layers}
            self._forwards |= {norm: _norm(norm) for norm in model.modules() if _is_plain_norm(norm)}
            covered = {weight for layer in (*layers, model.get_input_embeddings()) for weight in layer.parameters()}
            self._all_packed = packs and all(weight in covered for weight in model.parameters() if weight.dim() > 1)
        with replaced_forwards(self._forwards):
            yield self._all_packed


def _is_plain_norm(module: nn.Module) -> bool:
    """One that has a forward pass of its own, such as a kernel from the Hub, keeps it."""
    return type(module).__name__ in _PLAIN_NORMS and "forward" not in vars(module)


def _packing_pays(model: PreTrainedModel) -> bool:
    """In bfloat16, torch's own product is oneDNN's already."""
    possible = model.device.type == "cpu" and torch.backends.mkldnn.is_available()
    in_float32 = model.dtype == torch.float32 and not torch.is_autocast_enabled("cpu")
    return possible and in_float32 and 4 * sum(weight.numel() for weight in model.parameters()) <= LARGEST_COPY_BYTES


def _linear(layer: Any, packs: bool) -> Forward:
    """Only a float32 copy has LoRA merged in: bfloat16 would round away the small updates that sampling must follow."""
    weight, bias, device = layer.weight, layer.bias, layer.weight.device.type
    if not packs:
        dtype = torch.get_autocast_dtype(device) if torch.is_autocast_enabled(device) else weight.dtype
        added = [(down.to(dtype, copy=True), up.to(dtype, copy=True), scale) for down, up, scale in adapters(layer)]
        # ZeRO-3 wraps both the layer's look-up of its weight and torch's `linear`, and this goes past both.
        base = functools.partial(linear, weight=weight, bias=bias)
        return with_adapters(base, added) if added else base
    for down, up, scale in adapters(layer):
        weight = torch.addmm(weight, up, down, alpha=scale)
    packed = torch.ops.mkldnn._reorder_linear_weight(weight, _TYPICAL_ROWS)
    product = torch.ops.mkldnn._linear_pointwise.default
    return lambda states: product(states, packed, bias, "none", [], "")


def _norm(norm: Any) -> Forward:
    """On a GPU this is one kernel in place of six to eight."""
    weight, epsilon = norm.weight, norm.variance_epsilon
    return lambda states: rms_norm(states, states.shape[-1:], weight.to(states.dtype), epsilon)
