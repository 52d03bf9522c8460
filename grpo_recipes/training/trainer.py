"""Our `GRPOTrainer`. The loss stays TRL's, and trl_contract.py lists the private methods that we build on."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from datasets import Dataset
from torch import Tensor, nn
from transformers import Trainer
from trl import GRPOTrainer
from trl.trainer.utils import RepeatSampler

from grpo_recipes.core import ranks
from grpo_recipes.core.signals import RewardsDown
from grpo_recipes.data.prompts import encode_prompts
from grpo_recipes.engine.episodes import Sampled
from grpo_recipes.training.resumable import ResumableTrainer

# Rows of the dataset, and the tensors that TRL makes of their completions.
Prompts = list[dict[str, Any]]
Batch = dict[str, Tensor]


class MicroBatch(Batch):
    """Rows that are ready for the loss."""


class RecipeTrainer(ResumableTrainer, GRPOTrainer):
    """TRL's sampling and rewards, with exact resumes and a few more metrics."""

    # This rank's rows that are being sampled, and for every rank's groups whether their rewards differed.
    _sampled: Prompts
    _has_signal: list[bool]

    def __init__(self, *arguments: object, **options: object) -> None:
        super().__init__(*arguments, **options)
        self.gathers_for_generation = self.args.ds3_gather_for_generation
        self._seconds = {"step": 0.0, "rollout": 0.0, "generation": 0.0}
        self._in_step = False

    def training_step(self, model: nn.Module, inputs: Prompts, num_items_in_batch: Tensor | None) -> Tensor:
        if not self._in_step:
            self._begin_step()
            self._in_step, self._seconds = True, dict.fromkeys(self._seconds, 0.0)
        with self._timed("step"):
            model.train()
            # This generates when TRL's schedule says so.
            micro_batch = self._sampled_or_undone(inputs)
            self._step += 1
            loss = self._update(model, micro_batch)
        if self.accelerator.sync_gradients:
            self._in_step = False
            seconds = self._seconds
            self._metrics["train"].update(
                step_time=[seconds["step"]],
                generation_time=[seconds["generation"]],
                scoring_time=[seconds["rollout"] - seconds["generation"]],
                update_time=[seconds["step"] - seconds["rollout"]],
                computed_tokens=[sum(ranks.gather(self._computed_tokens))],
            )
        return loss

    def compute_loss(
        self, model: nn.Module, inputs: Batch, return_outputs: bool = False, num_items_in_batch: Tensor | None = None
    ) -> Tensor:
        return self._finite(super().compute_loss(model, inputs, return_outputs, num_items_in_batch))

    def _prepare_inputs(self, generation_batch: Prompts | MicroBatch) -> Batch:
        return (
            generation_batch if isinstance(generation_batch, MicroBatch) else super()._prepare_inputs(generation_batch)
        )

    def _sampled_or_undone(self, inputs: Prompts) -> Batch:
        """A step that cannot be scored is taken again after a resume, so its tokens must not be counted."""
        tokens = self.state.num_input_tokens_seen
        try:
            return self._prepare_inputs(inputs)
        except RewardsDown:
            self.state.num_input_tokens_seen = tokens
            raise

    def _update(self, model: nn.Module, micro_batch: Batch) -> Tensor:
        return self._train_on(model, micro_batch, self.accelerator.sync_gradients)

    def _train_on(self, model: nn.Module, rows: Batch, ends_step: bool) -> Tensor:
        with self._one_pass(model, ends_step):
            return Trainer.training_step(self, model, MicroBatch(rows), None)

    def _get_train_sampler(self, dataset: Dataset | None = None) -> "_EpochSeeded":
        return _EpochSeeded(super()._get_train_sampler(dataset), self)

    def _tokenize_prompts(self, prompts: list[str]) -> tuple[list[list[int]], None, dict[str, object]]:
        return encode_prompts(self.processing_class, prompts), None, {}

    def _generate_single_turn(self, prompt_ids: list[list[int]], *arguments: object, **options: object) -> Sampled:
        with self._timed("generation"):
            return self._complete(prompt_ids, *arguments, **options)

    def _complete(self, prompt_ids: list[list[int]], *arguments: object, **options: object) -> Sampled:
        return super()._generate_single_turn(prompt_ids, *arguments, **options)

    def _generate_and_score_completions(self, inputs: Prompts) -> Batch:
        self._sampled = inputs
        with self._timed("rollout"):
            return super()._generate_and_score_completions(inputs)

    def _calculate_rewards(
        self, inputs: Prompts, prompts: list[str], completions: list[str], completion_ids_list: list[list[int]]
    ) -> Tensor:
        terms = super()._calculate_rewards(inputs, prompts, completions, completion_ids_list)
        # TRL's frac_reward_zero_std cannot serve: with scale_rewards=batch it looks at the whole batch.
        totals = (terms * self.reward_weights.to(terms.device)).nansum(1).view(-1, self.num_generations)
        unscored = terms.isnan().all(1).view_as(totals)
        differ = totals.masked_fill(unscored, -torch.inf).amax(1) > totals.masked_fill(unscored, torch.inf).amin(1)
        if self.mask_truncated_completions:
            # A group teaches nothing if TRL masks every completion in it that has a reward.
            stops = (*self.eos_token_ids, self._tokenizer.pad_token_id)
            ended = torch.tensor([ids[-1] in stops for ids in completion_ids_list], device=terms.device)
            differ &= (self.accelerator.gather(ended).view_as(totals) & ~unscored).any(1)
        self._has_signal = differ.tolist()
        self._metrics["train"]["signal_rate"] = [differ.float().mean().item()]
        return terms

    @contextmanager
    def _timed(self, phase: str) -> Iterator[None]:
        started = time.perf_counter()
        yield
        if self.args.device.type == "cuda":
            torch.cuda.synchronize()
        self._seconds[phase] += time.perf_counter() - started


class _EpochSeeded(torch.utils.data.Sampler[int]):
    """TRL's sampler draws each epoch's order from a running generator, which a resume would start afresh."""

    def __init__(self, sampler: RepeatSampler, trainer: RecipeTrainer) -> None:
        self._sampler, self._trainer = sampler, trainer

    def __len__(self) -> int:
        return len(self._sampler)

    def __iter__(self) -> Iterator[int]:
        arguments = self._trainer.args
        steps_per_epoch = len(self) // (arguments.generation_batch_size * arguments.gradient_accumulation_steps)
        if self._sampler.shuffle:
            epoch = self._trainer.state.global_step // steps_per_epoch
            self._sampler.generator.manual_seed(epoch_seed(arguments.seed, epoch))
        return iter(self._sampler)


def epoch_seed(seed: int, epoch: int) -> int:
    return hash((seed, epoch)) % 2**32
