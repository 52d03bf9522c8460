"""Finds a model's plain linear layers, and gives LoRA's a forward pass with fewer operations."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from peft.tuners.lora import Linear as LoraLinear
from torch import Tensor, nn
from torch.nn.functional import linear

Forward = Callable[[Tensor], Tensor]


@contextmanager
def replaced_forwards(forwards: Mapping[nn.Module, Forward]) -> Iterator[None]:
    try:
        for layer, forward in forwards.items():
            vars(layer)["forward"] = forward
        yield
    finally:
        for layer in forwards:
            vars(layer).pop("forward", None)


def plain_linears(module: nn.Module) -> Iterator[Any]:
    """`nn.Linear`, with or without an ordinary adapter. A layer whose forward pass is replaced already is left out."""
    children: Iterator[Any] = module.children()
    for child in children:
        if "forward" in vars(child):
            continue
        if type(child) is nn.Linear:
            yield child
        elif type(child) is LoraLinear:
            special = child.lora_variant or child.merged or child.disable_adapters or any(child.lora_bias.values())
            drops = child.training and any(getattr(dropout, "p", 0) for dropout in child.lora_dropout.values())
            if type(child.base_layer) is nn.Linear and not (special or drops):
                yield child
        else:
            yield from plain_linears(child)


def adapters(layer: Any) -> list[tuple[Tensor, Tensor, float]]:
    """The matrices A and B, and the scale, of each that is active."""
    names = [name for name in layer.active_adapters if name in layer.lora_A] if isinstance(layer, LoraLinear) else []
    return [(layer.lora_A[name].weight, layer.lora_B[name].weight, layer.scaling[name]) for name in names]


def with_adapters(base: Forward, added: list[tuple[Tensor, Tensor, float]]) -> Forward:
    """Adds each adapter's product into the base layer's output. PEFT takes three more passes over it, and two casts."""

    def forward(states: Tensor) -> Tensor:
        rows = states.flatten(0, -2)
        output = base(rows)
        for down, up, scale in added:
            output.addmm_(linear(rows, down.to(output.dtype)), up.to(output.dtype).mT, alpha=scale)
        return output.unflatten(0, states.shape[:-1])

    return forward


def lean_adapters(model: nn.Module) -> dict[nn.Module, Forward]:
    """For training. ZeRO-3 fetches a weight when its own module is called, so sharded layers stay as they are."""
    layers = [layer for layer in plain_linears(model) if adapters(layer) and not hasattr(layer.weight, "ds_tensor")]
    return {layer: with_adapters(layer.base_layer, adapters(layer)) for layer in layers}
