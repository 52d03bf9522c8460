"""How a decoder's passes are run: each as small as it can be, all in one shape, or compiled."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from transformers import PreTrainedModel

from grpo_recipes.engine.decoding.cache import GroupCache, PassLayout
from grpo_recipes.engine.decoding.completions import Group, Sizes


class ExactPasses:
    """For a CPU, where every token costs time and looking at a tensor costs none."""

    fixed_shape = False
    # So many passes run before the host looks at which rows have ended.
    between_looks = 1
    # Whether the groups that have ended leave the batch, and whether the model's layers may be replaced.
    adapts = True

    def sizes(self, needed: Sizes) -> Sizes:
        return needed

    def cache(self, groups: Sequence[Group], sizes: Sizes, device: torch.device) -> GroupCache:
        return GroupCache(groups, sizes, device)

    def logits(self, model: PreTrainedModel, tokens: Tensor, positions: Tensor, layout: PassLayout) -> Tensor:
        # Calling the module would run a hook of ZeRO-3's that waits for the other ranks, whose pace differs.
        return model.forward(input_ids=tokens, position_ids=positions, use_cache=False, prompt_layout=layout).logits


class QueuedPasses(ExactPasses):
    """For a GPU, which computes a few more tokens in the same time, and idles while the host waits for it."""

    fixed_shape = True
    between_looks = 4


class CompiledPasses(QueuedPasses):
    """Sizes are rounded up and the cache's memory is kept, so that later calls run the same graph."""

    adapts = False

    def __init__(self, **options: Any) -> None:
        """`options` are those of `torch.compile`."""
        self._forward: Callable[..., Tensor] = torch.compile(_from_embeddings, dynamic=False, **options)
        self._sizes, self._layers = Sizes(0, 0, 0, 0, 0), dict[int, Tensor]()

    def sizes(self, needed: Sizes) -> Sizes:
        """They only grow."""
        pairs = zip(dataclasses.astuple(needed)[:-1], dataclasses.astuple(self._sizes), strict=False)
        groups, width, prompt, room = (max(1 << max(size - 1, 0).bit_length(), before) for size, before in pairs)
        sizes = Sizes(groups, width, prompt, room, needed.depth)
        if sizes != self._sizes:
            self._sizes, self._layers = sizes, {}
        return sizes

    def cache(self, groups: Sequence[Group], sizes: Sizes, device: torch.device) -> GroupCache:
        return GroupCache(groups, sizes, device, self._layers)

    def logits(self, model: PreTrainedModel, tokens: Tensor, positions: Tensor, layout: PassLayout) -> Tensor:
        for states in self._layers.values():
            torch._dynamo.mark_static_address(states)  # A CUDA graph may write only into such inputs.
        torch.compiler.cudagraph_mark_step_begin()
        # The trainer's hook on the embedding counts tokens, and its count must not become a part of the graph.
        return self._forward(model, model.get_input_embeddings()(tokens), positions, layout)


def passes_for(device: torch.device, compiled: bool = False) -> ExactPasses:
    if compiled:
        return CompiledPasses(mode="reduce-overhead" if device.type == "cuda" else None)
    return ExactPasses() if device.type == "cpu" else QueuedPasses()


def _from_embeddings(model: PreTrainedModel, embeddings: Tensor, positions: Tensor, layout: PassLayout) -> Tensor:
    return model.forward(inputs_embeds=embeddings, position_ids=positions, use_cache=False, prompt_layout=layout).logits
