"""Compares the shared and the stock log-probabilities on the real model, before a run relies on sharing."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from grpo_recipes.core import ranks
from grpo_recipes.core.errors import first_line
from grpo_recipes.engine.sharing.attention import UnsupportedAttention
from grpo_recipes.engine.sharing.log_probs import shared_log_probs

_COMPLETION_TOKENS = 8
# On the mean absolute difference. Rounding gives about a tenth of each; a mask that is ignored gives 1 or more.
_TOLERANCE = {torch.float32: 1e-3, torch.bfloat16: 0.2}


@torch.no_grad()
def find_disagreement(model: Any, unwrapped: Any, prompt: Sequence[int], device: torch.device) -> str | None:
    """Why sharing would be wrong, or None. All ranks call it, and all get the same answer."""
    input_ids, attention_mask = (rows.to(device) for rows in _probe_rows(prompt))
    width = _COMPLETION_TOKENS
    labels = input_ids.masked_fill(attention_mask == 0, -100)
    labels[:, :-width] = -100
    stock = model(input_ids=input_ids, attention_mask=attention_mask, labels=labels, fused_lm_head=True).log_probs
    try:
        shared, _ = shared_log_probs(model, unwrapped, input_ids, attention_mask, width)
    except (UnsupportedAttention, TypeError, AttributeError) as error:
        return f"the start-up comparison failed: {first_line(error)}"
    difference = (stock[:, -width:] - shared).abs().sum() / attention_mask[:, -width:].sum()
    worst = max(ranks.gather(difference.nan_to_num(torch.inf).item()))
    # 8-bit products round by what else is in the batch.
    in_float32 = unwrapped.dtype == torch.float32 and not getattr(unwrapped, "is_loaded_in_8bit", False)
    exact = in_float32 and not (device.type == "cuda" and _uses_tf32())
    tolerance = _TOLERANCE[torch.float32 if exact else torch.bfloat16]
    if worst > tolerance:
        return f"in the start-up comparison, log-probabilities differed by {worst:.2g} (tolerance {tolerance:g})"
    return None


def _uses_tf32() -> bool:
    return torch.backends.cuda.matmul.fp32_precision == "tf32"


def _probe_rows(prompt: Sequence[int]) -> tuple[Tensor, Tensor]:
    """Two prompts of unequal length, each with completions that part ways, all cut from one real prompt."""
    text = torch.tensor([*prompt] * 48)[:48]
    prompts = [text[:24], text[:24], torch.cat([text[:4], text[32:44]]), torch.cat([text[:4], text[32:44]])]
    completions = [text[24:32], torch.cat([text[24:27], text[8:11]]), text[44:48], text[12:20]]

    def padded(left: list[Tensor], right: list[Tensor]) -> Tensor:
        return torch.cat([pad_sequence(left, True, padding_side="left"), pad_sequence(right, True)], dim=1)

    ones = ([torch.ones_like(part) for part in parts] for parts in (prompts, completions))
    return padded(prompts, completions), padded(*ones)
