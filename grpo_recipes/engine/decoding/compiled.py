"""Runs a whole pass, with its drafts and its sampling, as one graph that serves every step of a run."""

import dataclasses
import functools
from collections import Counter
from collections.abc import Sequence
from contextlib import AbstractContextManager
from typing import Any

import torch
from torch import Tensor
from transformers import PreTrainedModel

from grpo_recipes.core.errors import InputError
from grpo_recipes.engine.decoding.cache import GroupCache
from grpo_recipes.engine.decoding.completions import Group, Sizes
from grpo_recipes.engine.decoding.layout import PassLayout
from grpo_recipes.engine.decoding.nodes import MOST_NODES, most_nodes
from grpo_recipes.engine.decoding.one_pass import Writing, one_pass
from grpo_recipes.engine.decoding.passes import QueuedPasses

# A CUDA graph is warmed up by its first call, recorded by the second, and replayed from the third on.
_CHECKED_PASSES = 3
# The share of the probability that may lie elsewhere. Fused kernels round bfloat16 differently.
_TOLERANCE = 0.1
# A large step's last completions go on in a graph that is so many times as narrow. Each graph takes minutes to compile.
_NARROWING = 4
# Beyond its own limit of 8, torch would run a new shape uncompiled.
_MOST_GRAPHS = 128


class CompiledPasses(QueuedPasses):
    """Sizes are rounded up, and all tensors keep their addresses, so that later calls run the same graph."""

    adapts = False

    def __init__(self, **options: Any) -> None:
        """`options` are those of `torch.compile`."""
        self._compiled = torch.compile(_whole_pass, dynamic=False, **options)
        self._guarded = False
        self._start_again(Sizes(0, 0, 0, 0, 0, 0))

    def sizes(self, needed: Sizes) -> Sizes:
        """They only grow."""
        before = dataclasses.asdict(self._sizes)
        grown = {name: max(_power_of_two(size), before[name]) for name, size in dataclasses.asdict(needed).items()}
        sizes = Sizes(**grown | {"depth": needed.depth})
        if sizes != self._sizes:
            self._start_again(sizes)
        return sizes

    def cache(self, groups: Sequence[Group], sizes: Sizes, device: torch.device) -> GroupCache:
        return GroupCache(groups, sizes, device, self._layers)

    def groups_kept(self, live: int, groups: int) -> int:
        while live <= groups // _NARROWING and most_nodes(groups * self._sizes.width) > MOST_NODES:
            groups //= _NARROWING
        return groups

    def begin(self, writing: Writing) -> None:
        self._guarded = False
        for owner, name, tensor in writing.tensors():
            kept = self._kept.setdefault((type(owner), name, tensor.shape), tensor)
            setattr(owner, name, kept.copy_(tensor))
        for tensor in (*self._kept.values(), *self._layers.values()):
            torch._dynamo.mark_static_address(tensor)  # A CUDA graph may write only into such inputs.

    def run(self, model: PreTrainedModel, writing: Writing) -> None:
        if not writing.sampler.keeps_its_shape:
            super().run(model, writing)
            return
        groups = len(writing.completions.live)
        expected = _without_effect(model, writing) if self._passes[groups] < _CHECKED_PASSES else None
        torch.compiler.cudagraph_mark_step_begin()
        with self._guards():
            tokens, logits = self._compiled(model, writing)
        model.get_input_embeddings()(tokens)  # The trainer counts tokens with a hook, which must stay out of the graph.
        if expected:
            _compare(expected, (tokens, logits))
        self._passes[groups] += 1
        self._guarded = True

    def _guards(self) -> AbstractContextManager[object]:
        """torch's guards look at every layer, which is a third of the host's work. Once after `begin` is enough."""
        if self._guarded:
            return torch.compiler.set_stance(skip_guard_eval_unsafe=True)
        return torch._dynamo.config.patch(recompile_limit=_MOST_GRAPHS)

    def _start_again(self, sizes: Sizes) -> None:
        self._sizes = sizes
        # How often each graph has run, by its number of groups.
        self._passes = Counter[int]()
        self._layers: dict[int, Tensor] = {}
        self._kept: dict[tuple[type, str, torch.Size], Tensor] = {}


def compiled_for(device: torch.device) -> CompiledPasses:
    # The assertions would repeat for every kernel what the guards have checked.
    options = {"triton.cudagraphs": device.type == "cuda", "size_asserts": False, "alignment_asserts": False}
    return CompiledPasses(options=options)


def _whole_pass(model: PreTrainedModel, writing: Writing) -> tuple[Tensor, Tensor]:
    return one_pass(writing, functools.partial(_logits, model), fixed_shape=True)


def _logits(model: PreTrainedModel, tokens: Tensor, positions: Tensor, layout: PassLayout) -> Tensor:
    embeddings = model.get_input_embeddings().forward(tokens)
    return model.forward(inputs_embeds=embeddings, position_ids=positions, use_cache=False, prompt_layout=layout).logits


def _without_effect(model: PreTrainedModel, writing: Writing) -> tuple[Tensor, Tensor]:
    """The next pass, uncompiled. The keys and values that it leaves are those that the same pass writes again."""
    before = [(tensor, tensor.clone()) for _, _, tensor in writing.tensors()]
    result = _whole_pass(model, writing)
    for tensor, values in before:
        tensor.copy_(values)
    return result


def _compare(expected: tuple[Tensor, Tensor], actual: tuple[Tensor, Tensor]) -> None:
    # Among drafts that are equally likely, the two may compute different ones.
    same_token = (expected[0] == actual[0])[0]
    moved = (expected[1].float().softmax(-1) - actual[1].float().softmax(-1)).abs().sum(-1) / 2
    if not moved[same_token].median() <= _TOLERANCE:
        raise InputError("the compiled pass gives other probabilities than the model. Set decoding.compile=false.")


def _power_of_two(size: int) -> int:
    return 1 << max(size - 1, 0).bit_length()
