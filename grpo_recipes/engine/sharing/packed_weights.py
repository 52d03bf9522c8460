"""Faster linear layers for decoding on a CPU: LoRA merged into a copy of the weights, packed for oneDNN."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from peft.tuners.lora import Linear as LoraLinear
from torch import Tensor, nn
from transformers import PreTrainedModel

LARGEST_COPY_BYTES = 4 << 30
_TYPICAL_ROWS = 16


@contextmanager
def packed_linears(model: PreTrainedModel) -> Iterator[bool]:
    """Yields whether every matrix is packed. The model's own weights are only read, so they cannot drift.

    Only in float32: a merge in bfloat16 would round away the small updates that sampling has to follow.
    """
    worthwhile = (
        model.device.type == "cpu"
        and model.dtype == torch.float32
        and not torch.is_autocast_enabled("cpu")
        and 4 * sum(weight.numel() for weight in model.parameters()) <= LARGEST_COPY_BYTES
    )
    layers = list(_plain_linears(model)) if worthwhile else []
    covered = {weight for layer in (*layers, model.get_input_embeddings()) for weight in layer.parameters()}
    try:
        for layer in layers:
            layer.forward = _packed_forward(layer)
        yield all(weight in covered for weight in model.parameters() if weight.dim() > 1)
    finally:
        for layer in layers:
            vars(layer).pop("forward", None)


def _plain_linears(module: nn.Module) -> Iterator[Any]:
    children: Iterator[Any] = module.children()
    for child in children:
        if "forward" in vars(child):
            continue  # Someone else has replaced it.
        if type(child) is nn.Linear:
            yield child
        elif type(child) is LoraLinear:
            special = child.lora_variant or child.merged or child.disable_adapters or any(child.lora_bias.values())
            if type(child.base_layer) is nn.Linear and not special:
                yield child
        else:
            yield from _plain_linears(child)


def _packed_forward(layer: Any) -> Callable[[Tensor], Tensor]:
    weight, bias = layer.weight, layer.bias
    for name in layer.active_adapters if isinstance(layer, LoraLinear) else ():
        if name in layer.lora_A:
            weight = torch.addmm(
                weight, layer.lora_B[name].weight, layer.lora_A[name].weight, alpha=layer.scaling[name]
            )
    if not torch.backends.mkldnn.is_available():
        return lambda states: nn.functional.linear(states, weight, bias)
    packed = torch.ops.mkldnn._reorder_linear_weight(weight, _TYPICAL_ROWS)
    linear = torch.ops.mkldnn._linear_pointwise.default
    return lambda states: linear(states, packed, bias, "none", [], "")
