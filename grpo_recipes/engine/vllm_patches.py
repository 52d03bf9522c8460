"""What TRL's use of vLLM gets wrong for our runs. Everything that touches its private parts is in this module."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import torch
from peft.tuners.lora import LoraLayer
from torch import Tensor, nn
from transformers import PreTrainedModel
from transformers.integrations import deepspeed
from trl.generation import vllm_generation

from grpo_recipes.system.replaced import replaced

# FlashInfer's sampler compiles with nvcc, which runtime images lack. Nobody asked for usage reports.
_ENVIRONMENT = {"VLLM_USE_FLASHINFER_SAMPLER": "0", "VLLM_NO_USAGE_STATS": "1"}
_LOW_BITS = 1 << 16  # What bfloat16 drops of a float32.


@contextmanager
def vllm_beside(model: nn.Module, revision: str | None) -> Iterator[None]:
    """For the trainer's constructor, which starts vLLM in this process.

    vLLM builds a model that it has no code of its own for, such as SmolLM3, from the class of the one that we train.
    """
    start = vllm_generation.LLM

    def start_apart(**options: object) -> object:
        # transformers would shard that model too, as `zero.Init` does with every model, and fail on its meta tensors.
        with replaced(deepspeed, "_hf_deepspeed_config_weak_ref", None), _classes_kept_usable(model):
            return start(**options, revision=revision)

    os.environ.update(_ENVIRONMENT | dict(os.environ))
    with replaced(vllm_generation, "LLM", start_apart):
        yield


@contextmanager
def _classes_kept_usable(model: nn.Module) -> Iterator[None]:
    """vLLM rewrites the decoder's class to compile it, after which no instance but its own can be made or called."""
    classes = {type(module) for module in model.modules() if isinstance(module, PreTrainedModel)}
    before = {cls: (cls.__init__, cls.__call__) for cls in classes}
    yield
    for cls, (init, call) in before.items():
        if cls.__call__ is not call:
            cls.__init__, cls.__call__ = init, _by_owner(cls.__call__, call)


def _by_owner(vllms: Callable[..., object], ours: Callable[..., object]) -> Callable[..., object]:
    def call(module: nn.Module, *arguments: object, **options: object) -> object:
        return (vllms if "do_not_compile" in vars(module) else ours)(module, *arguments, **options)

    return call


@contextmanager
def unbiased_lora_merge() -> Iterator[None]:
    """An adapter's update is mostly smaller than half a step of bfloat16, so rounding to the nearest would drop it."""
    merge, generator = vllm_generation._merge_lora, None

    def merge_in_float32(layer: LoraLayer, weight: Tensor) -> Tensor:
        nonlocal generator
        if weight.dtype != torch.bfloat16:
            return merge(layer, weight)
        # The same on every rank, since tensor parallelism copies some layers to each.
        generator = generator or torch.Generator(weight.device).manual_seed(0)
        return _round_stochastically(merge(layer, weight.float()), generator)

    with replaced(vllm_generation, "_merge_lora", merge_in_float32):
        yield


def _round_stochastically(values: Tensor, generator: torch.Generator) -> Tensor:
    """To one of the two neighbours in bfloat16, with chances that keep the mean."""
    noise = torch.randint(_LOW_BITS, values.shape, generator=generator, dtype=torch.int32, device=values.device)
    return noise.add_(values.view(torch.int32)).bitwise_and_(-_LOW_BITS).view(torch.float32).bfloat16()
