"""Measures how much of a stage's update bfloat16 keeps, and gives the float32 weights that keep all of it.

bfloat16 has 8 significant bits, so a weight of 0.02 that moves by less than 0.00006 is rounded back to where it began.
All ranks call these functions together.
"""

from contextlib import AbstractContextManager, nullcontext

from torch import Tensor, nn

from grpo_recipes.system import ranks

# Evenly spaced values of each tensor stand for all of it, since a copy of a whole model would not fit beside it.
_SAMPLED_VALUES = 4096


def sample_start(model: nn.Module) -> dict[str, Tensor]:
    """Call this before a checkpoint is loaded, so that a resumed stage measures from its beginning too."""
    samples = {}
    for name, weight in _trained(model).items():
        with _gathered(weight):
            samples[name] = _sample(weight)
    return samples


def share_kept_in_bfloat16(model: nn.Module, start: dict[str, Tensor]) -> float | None:
    """How far the rounded weights have moved along the update, as a share of its length. None without an update."""
    kept, whole = 0.0, 0.0
    for name, weight in _trained(model).items():
        master = _master(weight)
        end, values_per_sample = _sample(master), _stride(master)
        update = end - start[name]
        rounded = end.bfloat16().double() - start[name].bfloat16().double()
        kept += values_per_sample * float(rounded @ update)
        whole += values_per_sample * float(update @ update)
    return min(max(kept / whole, 0), 1) if whole else None


def master_weights(model: nn.Module) -> dict[str, Tensor]:
    """On rank 0, the trained weights in float32, under every name that the model has for them."""
    masters = {}
    for weight in _trained(model).values():
        master = _master(weight)
        if ranks.rank() == 0:
            masters[weight] = master.cpu()
    named = model.named_parameters(remove_duplicate=False)
    return {name: masters[weight] for name, weight in named if weight in masters}


def _trained(model: nn.Module) -> dict[str, nn.Parameter]:
    return {name: weight for name, weight in model.named_parameters() if weight.requires_grad}


def _master(weight: nn.Parameter) -> Tensor:
    if not (hasattr(weight, "ds_id") or hasattr(weight, "_hp_mapping")):
        return weight.detach().float()
    # ZeRO-3 and ZeRO-2 mark in these ways the weights whose float32 copies they hold.
    from deepspeed.utils import safe_get_full_fp32_param

    return safe_get_full_fp32_param(weight)


def _gathered(weight: nn.Parameter) -> AbstractContextManager[object]:
    if not hasattr(weight, "ds_id"):
        return nullcontext()
    from deepspeed import zero

    return zero.GatheredParameters(weight)


def _stride(values: Tensor) -> int:
    # An odd stride does not keep to a few columns of a matrix.
    return values.numel() // _SAMPLED_VALUES | 1


def _sample(values: Tensor) -> Tensor:
    return values.detach().flatten()[:: _stride(values)].cpu().double()
