"""The text that all prompts begin with goes through the reference model only once, since that model never changes."""

import os
from collections.abc import Sequence
from typing import Any

import numpy as np
from peft.tuners.lora import LoraLayer
from torch import nn
from transformers import PreTrainedModel
from transformers.integrations import is_deepspeed_zero3_enabled
from trl import GRPOTrainer

from grpo_recipes.data.prompts import encode_prompts
from grpo_recipes.engine.sharing.known import NOTHING_KNOWN, Known
from grpo_recipes.engine.sharing.log_probs import states_of


class ReferenceStart:
    """It has a pass of its own and depends on no step's rows, so a resumed run computes the very same numbers."""

    def __init__(self, prompts: Sequence[str], tokenizer: Any) -> None:
        common = os.path.commonprefix(list(prompts))  # noqa: RUF071
        (self._tokens,) = encode_prompts(tokenizer, [common])
        self._known: Known | None = None

    def known(self, trainer: GRPOTrainer, model: nn.Module, unwrapped: PreTrainedModel) -> Known:
        """What `model` can build on. That is nothing, unless TRL is using it as the reference."""
        if not self._tokens or trainer.args.sync_ref_model or not (model is trainer.ref_model or _is_off(unwrapped)):
            return NOTHING_KNOWN
        # ZeRO-3 would learn from our pass to fetch the output layer ahead, just when TRL's fused head gathers it.
        if is_deepspeed_zero3_enabled():
            return NOTHING_KNOWN
        self._known = self._known or states_of(model, unwrapped, [np.array(self._tokens, np.int64)])
        return self._known


def _is_off(model: nn.Module) -> bool:
    """With LoRA, the reference is the same model without the adapter that trains, or with TRL's frozen copy of it."""
    layer = next((layer for layer in model.modules() if isinstance(layer, LoraLayer)), None)
    return layer is not None and (layer.disable_adapters or layer.active_adapters == ["ref"])
