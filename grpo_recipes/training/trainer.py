"""Our `GRPOTrainer`. The loss stays TRL's, and trl_contract.py lists the private methods that we build on."""

import functools
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from datasets import Dataset
from torch import Tensor, nn
from transformers import Trainer
from trl import GRPOTrainer
from trl.trainer.utils import RepeatSampler

from grpo_recipes.core import ranks
from grpo_recipes.core.example import RenderedExample
from grpo_recipes.core.replaced import replaced
from grpo_recipes.core.signals import RewardsDown
from grpo_recipes.data.prompts import encode_prompts
from grpo_recipes.engine.base import Engine
from grpo_recipes.engine.decoding.generate import needs_own_loop
from grpo_recipes.engine.episodes import EpisodeRunner, Sampled, Turn
from grpo_recipes.engine.sharing.held_prompts import HeldPrompts, hold_prompts
from grpo_recipes.engine.sharing.known import NOTHING_KNOWN, Known
from grpo_recipes.engine.sharing.log_probs import Rows, shared_log_probs
from grpo_recipes.engine.sharing.micro_batches import aligned, cut_rows, take_rows, training_micro_batches
from grpo_recipes.training.reference import ReferenceStart
from grpo_recipes.training.resumable import ResumableTrainer
from grpo_recipes.training.rewards import BatchScorer
from grpo_recipes.training.rollouts import Rollouts

# TRL divides these losses by a micro-batch's rows, and those by the step's tokens. Others depend on the cut.
_MEAN_OVER_ROWS = ("grpo", "sapo", "dr_grpo", "luspo")
_MEAN_OVER_STEP = ("dapo", "cispo", "vespo")

# Rows of the dataset, and the tensors that TRL makes of their completions.
Prompts = list[dict[str, Any]]
Batch = dict[str, Tensor]


class _MicroBatch(Batch):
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

    def _prepare_inputs(self, generation_batch: Prompts | _MicroBatch) -> Batch:
        return (
            generation_batch if isinstance(generation_batch, _MicroBatch) else super()._prepare_inputs(generation_batch)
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
            return Trainer.training_step(self, model, _MicroBatch(rows), None)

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
        if isinstance(inputs, _MicroBatch) and self.loss_type in _MEAN_OVER_ROWS:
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
            has_tokens = has_tokens or rows["completion_mask"].any().item()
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
            known = self.reference_start.known(self, model, unwrapped)
            for members, height in aligned(cut_rows(rows, range(len(input_ids)), self.micro_batch_limit, known)):
                ids, mask = take_rows(input_ids, members, height), take_rows(attention_mask, members, height)
                candidates = None if support is None else take_rows(support, members, height)
                values, _ = shared_log_probs(model, unwrapped, ids, mask, logits_to_keep, candidates, known)
                log_probs[members] = values[: len(members)]
        return log_probs, None, None


class EpisodeTrainer(SharingTrainer):
    """TRL's tool loop with a body of ours. TRL generates the first turn, and masks what the loop marks as given.

    Its own body needs a chat template that renders calls, has no time-outs, and lets ZeRO-3's ranks drift apart.
    """

    def use_tools(self, runner: EpisodeRunner, rows: Sequence[RenderedExample]) -> None:
        self._runner, self._rows, self.tools = runner, rows, list(runner.toolbox.providers)

    def _tokenize_prompts(self, prompts: list[str]) -> tuple[list[list[int]], None, dict[str, object]]:
        rows, (tokens, *_) = [self._rows[item["row"]] for item in self._sampled], super()._tokenize_prompts(prompts)
        self._rollouts = self._runner.begin(rows, tokens, seed=f"{self.args.seed}:{self.state.global_step}")
        return [rollout.prompt_tokens for rollout in self._rollouts], None, {}

    def _generate_single_turn(self, prompt_ids: list[list[int]], *arguments: object, **options: object) -> Sampled:
        self._turn = Turn.measure(functools.partial(super()._generate_single_turn, prompt_ids, *arguments, **options))
        return self._turn.tokens, self._turn.log_probs, self._turn.candidates

    def _tool_call_loop(self, prompts: list[str], prompt_ids: list[list[int]], *_: object) -> tuple[object, ...]:
        first, rollouts, self._rollouts = self._turn, self._rollouts, []
        self._runner.play(rollouts, self._next_turn, first)
        calls = [call for rollout in rollouts for call in rollout.dialogue.session.calls]
        return (
            [rollout.mask for rollout in rollouts],
            [rollout.episode for rollout in rollouts],
            [rollout.tokens for rollout in rollouts],
            first.log_probs and [rollout.log_probs for rollout in rollouts],
            first.candidates and [rollout.candidates for rollout in rollouts],
            len(calls),
            sum(call.failed for call in calls),
            [],
        )

    def _next_turn(self, contexts: list[list[int]], room: int) -> Turn:
        with self.engine.shortened(self, room):
            self._generate_single_turn(contexts, None, {}, num_generations=1)
        return self._turn
