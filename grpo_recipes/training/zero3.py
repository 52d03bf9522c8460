"""Makes ZeRO-3 exchange whole layers, and generate without forgetting the order in which it needs them."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from torch import Tensor, nn
from transformers import PreTrainedModel
from transformers.modeling_layers import GradientCheckpointingLayer

# DeepSpeed's own default, in weights.
_LARGEST_BUCKET = 500_000_000


def exchange_whole_layers(model: PreTrainedModel, settings: dict[str, Any]) -> None:
    """Fills in `settings`, which is DeepSpeed's `zero_optimization`. A value that the person chose stays."""
    layers = _layers(model)
    if not layers:
        return
    bucket = min(sum(getattr(w, "ds_numel", w.numel()) for w in layers[-1].parameters()), _LARGEST_BUCKET)
    # Small weights come with their layer. Kept on every rank, each would need a collective of its own after a step.
    ours = {
        "reduce_bucket_size": bucket,
        "stage3_prefetch_bucket_size": bucket,
        "stage3_param_persistence_threshold": 0,
    }
    settings.update({name: value for name, value in ours.items() if settings.get(name) == "auto"})
    settings.setdefault("leaf_module", {"classes": sorted({type(layer).__name__ for layer in layers})})
    # DeepSpeed takes a leaf's gradients when its input's is ready. If that needs none, it takes them before they exist.
    model.enable_input_require_grads()


@contextmanager
def gathered(engine: Any, kept: dict[nn.Parameter, Tensor] | None) -> Iterator[None]:
    """Inside, the model is a plain one with whole weights. With `kept`, they are at the same addresses every time.

    TRL's way takes a collective for each weight, and discards the trace by which DeepSpeed prefetches.
    """
    offload = engine.optimizer.parameter_offload
    offload.partition_all_parameters()
    try:
        for weights in _by_layer(engine.module):
            weights[0].all_gather_coalesced(weights).wait()
            if kept is not None:
                for weight in weights:
                    weight.data = kept.setdefault(weight, weight.data).copy_(weight.data)
        hooks = [offload.fwd_pre_hook, *offload.forward_hooks, *offload.backward_hooks]
        with _without(hooks + engine.optimizer._leaf_module_hooks):
            yield
    finally:
        offload.partition_all_parameters()


def _layers(model: nn.Module) -> list[nn.Module]:
    return [module for module in model.modules() if isinstance(module, GradientCheckpointingLayer)]


def _by_layer(model: nn.Module) -> list[list[Any]]:
    """Gathering needs room for a second copy of what it gathers, so the whole model does not come at once."""
    layers = [list(layer.parameters()) for layer in _layers(model)]
    in_layers = {weight for weights in layers for weight in weights}
    return [*layers, *([weight] for weight in model.parameters() if weight not in in_layers)]


@contextmanager
def _without(handles: list[Any]) -> Iterator[None]:
    """Takes these hooks off their modules, and puts them back in the same order."""
    with ExitStack() as stack:
        for handle in handles:
            hooks = handle.hooks_dict_ref()
            stack.callback(_refill, hooks, dict(hooks))
            del hooks[handle.id]
        yield


def _refill(hooks: dict[int, Any], before: dict[int, Any]) -> None:
    hooks.clear()
    hooks.update(before)
