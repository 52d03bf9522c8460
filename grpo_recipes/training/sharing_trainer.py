"""The trainer that computes each prompt once: in generation, for the reference and in the update."""

from typing import Any

import torch
from torch import Tensor, nn

from grpo_recipes.core import ranks
from grpo_recipes.core.replaced import replaced
from grpo_recipes.engine.base import Engine
from grpo_recipes.engine.decoding.generate import needs_own_loop
from grpo_recipes.engine.episodes import Sampled
from grpo_recipes.engine.sharing.held_prompts import HeldPrompts, hold_prompts
from grpo_recipes.engine.sharing.known import NOTHING_KNOWN, Known
from grpo_recipes.engine.sharing.log_probs import Rows, shared_log_probs
from grpo_recipes.engine.sharing.micro_batches import aligned, cut_rows, take_rows, training_micro_batches
from grpo_recipes.training.reference import ReferenceStart
from grpo_recipes.training.rewards import BatchScorer
from grpo_recipes.training.rollouts import Rollouts
from grpo_recipes.training.trainer import Batch, MicroBatch, Prompts, RecipeTrainer

# TRL divides these losses by a micro-batch's rows, and those by the step's tokens. Others depend on the cut.
_MEAN_OVER_ROWS = ("grpo", "sapo", "dr_grpo", "luspo")
_MEAN_OVER_STEP = ("dapo", "cispo", "vespo")


class SharingTrainer(RecipeTrainer):
    """Computes each prompt once while `micro_batch_limit` is set, and computes as TRL does otherwise."""

    engine: Engine
    scorer: BatchScorer
    rollouts: Rollouts
    reference_start: ReferenceStart
    # The prompts whose graph waits for the update, and what the micro-batch in hand builds on.
    _held: HeldPrompts | None = None
    _known: Known = NOTHING_KNOWN

    def compute_loss(
        self, model: nn.Module, inputs: Batch, return_outputs: bool = False, num_items_in_batch: Tensor | None = None
    ) -> Tensor:
        loss = super().compute_loss(model, inputs, return_outputs, num_items_in_batch)
        if isinstance(inputs, MicroBatch) and self.loss_type in _MEAN_OVER_ROWS:
            return loss * len(inputs["advantages"]) / self.args.per_device_train_batch_size
        return loss

    def _generate(self, prompts: list[str]) -> tuple[Any, ...]:
        """TRL samples all of the rows' turns in here."""
        if not self._decodes_itself():
            return super()._generate(prompts)
        with self._timed("generation"):
            self._held = self._held or self._hold(prompts)
        known = self._held.detached if self._held else NOTHING_KNOWN
        with self.rollouts.of_rows([item["row"] for item in self._sampled], self.generation_limit, known):
            return super()._generate(prompts)

    def _complete(self, prompt_ids: list[list[int]], *arguments: object, **options: object) -> Sampled:
        with self.engine.sampling(self):
            if not self._decodes_itself():
                return super()._complete(prompt_ids, *arguments, **options)
            with self.model_for_generation() as model:
                return self.rollouts.generator.generate(model, prompt_ids, self.generation_config), None, None

    def _decodes_itself(self) -> bool:
        other_engine = not self.engine.uses_trained_model or self.use_transformers_continuous_batching
        return bool(self.generation_limit) and not (other_engine or needs_own_loop(self.generation_config))

    def _hold(self, prompts: list[str]) -> HeldPrompts | None:
        """Activation checkpointing asks not to keep activations, and DeepSpeed must see every forward pass."""
        model = self.transformers_model(self.model)
        keeps = not (model.is_activation_checkpointing or self.is_deepspeed_enabled) and self.args.disable_dropout
        if not (self.micro_batch_limit and keeps and self._loss_ignores_the_cut()):
            return None
        with self.accelerator.autocast():
            return hold_prompts(model, self._tokenize_prompts(prompts)[0], self.micro_batch_limit)

    def _teaches(self) -> list[bool]:
        """For every rank's groups that were just scored, whether each will give a gradient."""
        return self._has_signal

    def _correct_by_group(self) -> list[tuple[int, int]]:
        """For every rank's groups that were just scored, the row and how many of its completions are correct."""
        mine = [
            (item["row"], score.verdict.correct) for item, score in zip(self._sampled, self.scorer.scores, strict=True)
        ]
        every, size = [pair for theirs in ranks.gather(mine) for pair in theirs], self.num_generations
        return [(every[n][0], sum(right for _, right in every[n : n + size])) for n in range(0, len(every), size)]

    def _generate_and_score_completions(self, inputs: Prompts) -> Batch:
        # TRL shuffles and cuts this next. We keep it whole: it is exactly one optimizer step's rows.
        self._step_batch = super()._generate_and_score_completions(inputs)
        return self._step_batch

    def _update(self, model: nn.Module, micro_batch: Batch) -> Tensor:
        """Called with each of TRL's micro-batches. Where it can, it waits for the last and cuts the step anew."""
        if not (self.micro_batch_limit and self._loss_ignores_the_cut()):
            return super()._update(model, micro_batch)
        if not self.accelerator.sync_gradients:
            return torch.zeros((), device=self.args.device)
        micro_batches = training_micro_batches(self._step_batch, self.micro_batch_limit, self.beta == 0, self._held)
        self._held, losses, has_tokens = None, [], False
        while micro_batches:
            rows, held = micro_batches.pop(0)
            is_needed_again = bool(micro_batches and micro_batches[0][1])
            known = NOTHING_KNOWN if not held else held.detached if is_needed_again else held.for_last_pass()
            with replaced(self, "_known", known):
                losses.append(self._train_on(model, rows, not micro_batches))
            has_tokens = has_tokens or bool(rows["completion_mask"].any())
            del held, known
        if not any(ranks.gather(has_tokens)):
            self._metrics["train"]["entropy"] = []  # It was measured on no token.
        return torch.stack(losses).sum()

    def _loss_ignores_the_cut(self) -> bool:
        per_batch_entropy = self._entropy_bonus_enabled or self.top_entropy_quantile < 1
        return self.loss_type in _MEAN_OVER_ROWS + _MEAN_OVER_STEP and not per_batch_entropy

    def _get_per_token_logps_and_entropies(
        self,
        model: nn.Module,
        input_ids: Tensor,
        attention_mask: Tensor,
        logits_to_keep: int,
        batch_size: int | None = None,
        **options: Any,
    ) -> tuple[Tensor, Tensor | None, Tensor | None]:
        if not self.micro_batch_limit:
            arguments = (model, input_ids, attention_mask, logits_to_keep, batch_size)
            return super()._get_per_token_logps_and_entropies(*arguments, **options)
        unwrapped, support = self.transformers_model(model), options.get("sampling_mask")
        with self.accelerator.autocast():
            if batch_size is None:
                scores = shared_log_probs(
                    model, unwrapped, input_ids, attention_mask, logits_to_keep, support, self._known
                )
                return *scores, None
            # With a batch size, TRL asks for the whole step's rows without gradients: the old policy or the reference.
            log_probs = torch.zeros(len(input_ids), logits_to_keep, device=input_ids.device)
            rows = Rows.unpad(input_ids, attention_mask, logits_to_keep)
            # That pass belongs to no step, and counting it would give a resumed run other metrics.
            with replaced(self, "_computed_tokens", 0):
                known = self.reference_start.known(self, model, unwrapped)
            for members, height in aligned(cut_rows(rows, range(len(input_ids)), self.micro_batch_limit, known)):
                ids, mask = take_rows(input_ids, members, height), take_rows(attention_mask, members, height)
                candidates = None if support is None else take_rows(support, members, height)
                values, _ = shared_log_probs(model, unwrapped, ids, mask, logits_to_keep, candidates, known)
                log_probs[members] = values[: len(members)]
        return log_probs, None, None
