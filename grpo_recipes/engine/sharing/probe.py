"""Compares the shared and the stock log-probabilities on the real model, before a run relies on sharing."""

from collections.abc import Callable, Sequence
from contextlib import nullcontext
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence
from torch.overrides import TorchFunctionMode
from transformers import PreTrainedModel

from grpo_recipes.core.errors import InputError, first_line
from grpo_recipes.engine.sharing.attention import UnsupportedAttention
from grpo_recipes.engine.sharing.log_probs import shared_log_probs
from grpo_recipes.system import ranks
from grpo_recipes.system.replaced import replaced

_COMPLETION_TOKENS = 8
# On the mean absolute difference. 8-bit products round by what else is in the batch, whatever their dtype.
_TOLERANCE, _TOLERANCE_IN_8_BITS = 1e-3, 0.2


def find_disagreement(
    model: nn.Module, unwrapped: PreTrainedModel, prompt: Sequence[int], device: torch.device
) -> str | None:
    """Why sharing would be wrong, or None. All ranks call it, and all get the same answer."""
    reasons = ranks.gather(_disagreement_here(model, unwrapped, prompt, device))
    return next(filter(None, reasons), None)


def _disagreement_here(
    model: nn.Module, unwrapped: PreTrainedModel, prompt: Sequence[int], device: torch.device
) -> str | None:
    try:
        difference = measure_difference(model, unwrapped, prompt, device)
    except torch.OutOfMemoryError:
        raise  # It says nothing about sharing, and training without sharing needs more memory still.
    except (UnsupportedAttention, TypeError, AttributeError) as error:
        # These come from the model's code, which stops every rank at the same place.
        return f"the start-up comparison failed: {first_line(error)}"
    except RuntimeError as error:
        if ranks.world_size() > 1 and any(hasattr(weight, "ds_tensor") for weight in unwrapped.parameters()):
            # It may be this device's alone. ZeRO-3's other ranks then wait inside the model, and cannot be told.
            raise InputError(
                f"the start-up comparison failed ({first_line(error)}). If it fails again, add share_prompts=false."
            ) from error
        return f"the start-up comparison failed: {first_line(error)}"
    tolerance = _TOLERANCE_IN_8_BITS if getattr(unwrapped, "is_loaded_in_8bit", False) else _TOLERANCE
    if difference > tolerance:
        return f"in the start-up comparison, log-probabilities differed by {difference:.2g} (tolerance {tolerance:g})"
    return None


@torch.no_grad()
def measure_difference(
    model: nn.Module, unwrapped: PreTrainedModel, prompt: Sequence[int], device: torch.device
) -> float:
    input_ids, attention_mask = (rows.to(device) for rows in _probe_rows(prompt))
    width = _COMPLETION_TOKENS
    labels = input_ids.masked_fill(attention_mask == 0, -100)
    labels[:, :-width] = -100
    matmul = torch.backends.cuda.matmul
    without_tf32 = replaced(matmul, "fp32_precision", "ieee") if matmul.fp32_precision == "tf32" else nullcontext()
    with torch.autocast(device.type, enabled=False), without_tf32, _InFloat32():
        stock = model(input_ids=input_ids, attention_mask=attention_mask, labels=labels, fused_lm_head=True).log_probs
        shared, _ = shared_log_probs(model, unwrapped, input_ids, attention_mask, width)
    difference = (stock[:, -width:] - shared).abs().sum() / attention_mask[:, -width:].sum()
    return difference.nan_to_num(torch.inf).item()


class _InFloat32(TorchFunctionMode):
    """Computes a bfloat16 model in float32, with a copy of one weight at a time.

    In bfloat16, rounding alone moves log-probabilities by as much as a model that mixes tokens a little.
    """

    def __torch_function__(
        self, func: Callable[..., Any], types: object, args: Sequence[Any] = (), kwargs: dict[str, Any] | None = None
    ) -> object:
        kwargs = kwargs or {}
        if func is nn.functional.embedding:
            # accelerate turns it on inside the model's `forward`, and sets it back as that ends.
            torch.set_autocast_enabled(args[0].device.type, False)
            return func(*args, **kwargs).float()
        if not any(_dtype(value) == torch.float32 for value in args) or func.__name__.endswith("_"):
            return func(*args, **kwargs)
        return func(*map(_widened, args), **{name: _widened(value) for name, value in kwargs.items()})


def _dtype(value: object) -> object:
    return value.dtype if isinstance(value, Tensor) else None


def _widened(value: object) -> object:
    """Also the argument of a cast, as PEFT and bitsandbytes make before their products."""
    if isinstance(value, Tensor):
        return value.float() if value.dtype == torch.bfloat16 else value
    return torch.float32 if value is torch.bfloat16 else value


def _probe_rows(prompt: Sequence[int]) -> tuple[Tensor, Tensor]:
    """Two prompts of unequal length, each with completions that part ways, all cut from one real prompt."""
    text = torch.tensor([*prompt] * 48)[:48]
    prompts = [text[:24], text[:24], torch.cat([text[:4], text[32:44]]), torch.cat([text[:4], text[32:44]])]
    completions = [text[24:32], torch.cat([text[24:27], text[8:11]]), text[44:48], text[12:20]]

    def padded(left: list[Tensor], right: list[Tensor]) -> Tensor:
        return torch.cat([pad_sequence(left, True, padding_side="left"), pad_sequence(right, True)], dim=1)

    ones = ([torch.ones_like(part) for part in parts] for parts in (prompts, completions))
    return padded(prompts, completions), padded(*ones)
