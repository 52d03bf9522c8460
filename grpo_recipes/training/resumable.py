"""What our trainers add to transformers' `Trainer`, whatever their loss."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence
from transformers import PreTrainedModel, Trainer, set_seed
from transformers.utils import ModelOutput
from trl.models import unwrap_model_for_generation

from grpo_recipes.config.batch import DEFAULT_PER_DEVICE
from grpo_recipes.core import ranks
from grpo_recipes.engine.sharing.attention import layout_attention
from grpo_recipes.engine.sharing.log_probs import IGNORED, shared_label_scores
from grpo_recipes.engine.sharing.tree import MicroBatchLimit, cut_into_micro_batches
from grpo_recipes.store import checkpoints
from grpo_recipes.training.gold import GoldRow


class NonFinite(Exception):
    """Raised on all ranks while the weights are still sound."""


class ResumableTrainer(Trainer):
    """Exact resumes, checkpoints that are known to be whole, and passes over gold rows."""

    # While it is set, what sequences have in common is computed once.
    micro_batch_limit: MicroBatchLimit | None = None
    # The rows of a pass over gold answers, where nothing is shared.
    gold_rows_per_pass = DEFAULT_PER_DEVICE
    gathers_for_generation = True

    def __init__(self, *arguments: object, **options: object) -> None:
        super().__init__(*arguments, **options)
        # transformers would delete old checkpoints before every rank has finished the new one.
        self.checkpoints_kept, self.args.save_total_limit = self.args.save_total_limit, None
        self.on_saved: Callable[[int], None] = lambda step: None
        self._computed_tokens = 0
        for model in filter(None, (self.model, getattr(self, "ref_model", None))):
            self.transformers_model(model).get_input_embeddings().register_forward_pre_hook(self._count_tokens)

    @property
    def generation_limit(self) -> MicroBatchLimit | None:
        """Weights that stay sharded need all ranks to decode in step, which only transformers' loop does."""
        return None if self.is_deepspeed_enabled and not self.gathers_for_generation else self.micro_batch_limit

    def transformers_model(self, model: nn.Module) -> PreTrainedModel:
        unwrapped = self.accelerator.unwrap_model(model)
        return unwrapped.get_base_model() if hasattr(unwrapped, "get_base_model") else unwrapped

    def model_for_generation(self) -> AbstractContextManager[PreTrainedModel]:
        return unwrap_model_for_generation(
            self.model_wrapped,
            self.accelerator,
            gather_deepspeed3_params=self.gathers_for_generation,
            gradient_checkpointing_kwargs=self.args.gradient_checkpointing_kwargs,
        )

    def save_checkpoint(self) -> None:
        self._save_checkpoint(self.model_wrapped, None)

    def load_weights(self, step: int) -> None:
        self.state.best_model_checkpoint = str(checkpoints.at_step(Path(self.args.output_dir), step))
        self._load_best_model()

    def release(self) -> None:
        """Frees the device for the next stage. DeepSpeed's hooks would keep the weights alive for ever."""
        reference = getattr(self, "ref_model", None)
        weights = [weight for model in filter(None, (self.model, reference)) for weight in model.parameters()]
        held = [weights, [getattr(weight, "ds_tensor", None) for weight in weights]]
        optimizer = self.optimizer
        while optimizer:  # accelerate and DeepSpeed each wrap the next, and DeepSpeed's has buffers of its own.
            held.append(list(vars(optimizer).values()))
            optimizer = getattr(optimizer, "optimizer", None)
        tensors = list(_tensors_in(held))
        self.accelerator.free_memory()
        if reference is not None and hasattr(reference, "destroy"):
            reference.destroy()
        for tensor in tensors:
            tensor.grad, tensor.data = None, tensor.data.new_empty(0)

    def _save_checkpoint(self, model: nn.Module, trial: None) -> None:
        step = self.state.global_step
        if not any(ranks.gather(checkpoints.is_sealed(checkpoints.at_step(Path(self.args.output_dir), step)))):
            super()._save_checkpoint(model, trial)
            self.on_saved(step)
            ranks.barrier()

    def _begin_step(self) -> None:
        # Each step draws from a seed of its own, so nothing before it, such as a resume, changes its samples.
        set_seed(hash((self.args.seed, self.state.global_step, ranks.rank())) % 2**32)
        self._computed_tokens = 0

    def _count_tokens(self, _embedding: nn.Module, inputs: tuple[Tensor, ...]) -> None:
        self._computed_tokens += inputs[0].numel()

    def _finite(self, loss: Tensor) -> Tensor:
        if self.accelerator.reduce((~loss.detach().isfinite()).float(), "sum").item():
            raise NonFinite("loss")
        return loss

    @contextmanager
    def _one_pass(self, model: nn.Module, ends_step: bool) -> Iterator[None]:
        """Around a forward and backward pass. The ranks exchange their gradients only in a step's last."""
        usual, self.accelerator.sync_gradients = self.accelerator.sync_gradients, ends_step
        with (
            nullcontext() if ends_step or self.is_deepspeed_enabled else self.accelerator.no_sync(model),
            layout_attention(self.transformers_model(model)) if self.micro_batch_limit else nullcontext(),
        ):
            yield
        self.accelerator.sync_gradients = usual

    def _gold_passes(self, rows: Sequence[GoldRow]) -> list[list[GoldRow]]:
        """Equally many on all ranks, or collectives would hang. So some may be empty."""
        if limit := self.micro_batch_limit:
            sequences = [row.tokens for row in rows]
            passes = [[rows[n] for n in members] for members in cut_into_micro_batches(sequences, sequences, limit)]
        else:
            size, ordered = self.gold_rows_per_pass, sorted(rows, key=lambda row: len(row.tokens))
            passes = [ordered[start : start + size] for start in range(0, len(ordered), size)]
        return passes + [[]] * (max(ranks.gather(len(passes))) - len(passes))

    def _padded(self, rows: Sequence[GoldRow]) -> dict[str, Tensor]:
        def padded(values: list[Any], filler: int) -> Tensor:
            tensors = [torch.as_tensor(row) for row in values or [[filler] * 2]]
            return pad_sequence(tensors, True, filler).to(self.args.device)

        return {
            "input_ids": padded([row.tokens for row in rows], 0),
            "attention_mask": padded([[1] * len(row.tokens) for row in rows] or [[1, 1]], 0),
            "labels": padded([row.labels for row in rows], IGNORED),
        }

    def _score_gold(self, model: nn.Module, rows: Sequence[GoldRow], **options: object) -> ModelOutput:
        """What TRL's fused head gives for the learned tokens."""
        with self.accelerator.autocast():
            if not self.micro_batch_limit:
                return model(**self._padded(rows), **options, fused_lm_head=True)
            sequences, labels = [row.tokens for row in rows], [row.labels for row in rows]
            return shared_label_scores(model, self.transformers_model(model), sequences, labels)


def _tensors_in(value: object) -> Iterator[Tensor]:
    if isinstance(value, Tensor):
        yield value
    elif isinstance(value, dict | list | tuple):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _tensors_in(item)
