"""The log-probabilities that the loss compares with: those of the policy that sampled, and the reference model's."""

import os
from collections.abc import Sequence
from contextlib import nullcontext
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from transformers.integrations import is_deepspeed_zero3_enabled
from trl.trainer.utils import use_adapter

from grpo_recipes.chat.prompts import encode_prompts
from grpo_recipes.engine.sharing.log_probs import Rows, shared_log_probs, states_of
from grpo_recipes.engine.sharing.micro_batches import aligned, cut_rows, take_rows
from grpo_recipes.engine.sharing.prefix_cache import NO_PREFIX, PrefixCache
from grpo_recipes.engine.sharing.tree import MicroBatchLimit
from grpo_recipes.training.resumable import ResumableTrainer
from grpo_recipes.training.step.tensors import Tensors


class Reference:
    """The text that all prompts begin with goes through the reference model only once, since that never changes.

    It has a pass of its own and depends on no step's rows, so a resumed run computes the very same numbers.
    """

    def __init__(self, prompts: Sequence[str], tokenizer: Any) -> None:
        common = os.path.commonprefix(list(prompts))  # noqa: RUF071
        (self._common_tokens,) = encode_prompts(tokenizer, [common])
        self._common: PrefixCache | None = None

    def log_probs(self, trainer: ResumableTrainer, tensors: Tensors) -> Tensor:
        model, adapter = trainer.ref_model, nullcontext()
        if model is None:
            # With LoRA it is the same model, without the adapter that trains or with TRL's frozen copy of it.
            model = trainer.model
            unwrapped = trainer.accelerator.unwrap_model(model)
            adapter = use_adapter(unwrapped, "ref" if "ref" in unwrapped.peft_config else None)
        with torch.no_grad(), trainer.without_checkpointing(), adapter:
            return log_probs_of(trainer, model, tensors, trainer.micro_batch_limit, self._common_states(trainer, model))

    def _common_states(self, trainer: ResumableTrainer, model: nn.Module) -> PrefixCache:
        if not (self._common_tokens and trainer.micro_batch_limit) or trainer.args.sync_ref_model:
            return NO_PREFIX
        # ZeRO-3 would learn from our pass to fetch the output layer ahead, just when TRL's fused head gathers it.
        if is_deepspeed_zero3_enabled():
            return NO_PREFIX
        if self._common is None:
            # The pass belongs to no step, and counting it would give a resumed run other metrics.
            with trainer.not_counting_tokens(), trainer.accelerator.autocast():
                tokens = np.array(self._common_tokens, np.int64)
                self._common = states_of(model, trainer.transformers_model(model), [tokens])
        return self._common


def policy_log_probs(trainer: ResumableTrainer, tensors: Tensors) -> Tensor:
    with torch.no_grad(), trainer.without_checkpointing():
        return log_probs_of(trainer, trainer.model, tensors, trainer.micro_batch_limit)


def log_probs_of(
    trainer: ResumableTrainer,
    model: nn.Module,
    tensors: Tensors,
    limit: MicroBatchLimit | None,
    prefix: PrefixCache = NO_PREFIX,
) -> Tensor:
    """Over prefix trees within the `limit`, and without one as TRL computes them."""
    ids = torch.cat([tensors["prompt_ids"], tensors["completion_ids"]], dim=1)
    mask = torch.cat([tensors["prompt_mask"], tensors["completion_mask"]], dim=1)
    length, candidates = tensors["completion_ids"].size(1), tensors.get("sampling_mask")
    if not limit:
        size = trainer.args.per_device_train_batch_size
        return trainer._get_per_token_logps_and_entropies(model, ids, mask, length, size, sampling_mask=candidates)[0]
    log_probs, unwrapped = torch.zeros(len(ids), length, device=ids.device), trainer.transformers_model(model)
    cut = cut_rows(Rows.unpad(ids, mask, length), range(len(ids)), limit, prefix)
    with trainer.accelerator.autocast():
        for members, height in aligned(cut):
            some_ids, some_masks = take_rows(ids, members, height), take_rows(mask, members, height)
            some_candidates = None if candidates is None else take_rows(candidates, members, height)
            values, _ = shared_log_probs(model, unwrapped, some_ids, some_masks, length, some_candidates, prefix)
            log_probs[members] = values[: len(members)]
    return log_probs
