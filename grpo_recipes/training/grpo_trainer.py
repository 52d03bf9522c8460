"""Our `GRPOTrainer`. A step is a sampler, an objective and an update, and the loss stays TRL's.

trl_contract.py lists the private methods that it builds on.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NoReturn

import torch
from datasets import Dataset
from torch import Tensor, nn
from trl import GRPOTrainer

from grpo_recipes.engine.sharing.log_probs import shared_log_probs
from grpo_recipes.engine.sharing.prefix_cache import PrefixCache
from grpo_recipes.system import ranks
from grpo_recipes.system.secrets import redact
from grpo_recipes.training.group_log import GroupLog
from grpo_recipes.training.resumable import ResumableTrainer
from grpo_recipes.training.step.groups import Group, Objective, Targets, trajectories_of
from grpo_recipes.training.step.metrics import StepMetrics, add_rewards
from grpo_recipes.training.step.policy import Generation, Policy
from grpo_recipes.training.step.sampler import Sampler
from grpo_recipes.training.step.update import MEAN_OVER_ROWS, Lesson, MicroBatch, Update


@dataclass(frozen=True)
class _OverTree:
    """Takes the model's place in TRL's loss, which only hands it back to us for the log-probabilities."""

    model: nn.Module
    prefix: PrefixCache


class GrpoTrainer(ResumableTrainer, GRPOTrainer):
    def __init__(
        self,
        generation: Generation,
        sampler: Sampler,
        objective: Objective,
        update: Update,
        group_log: GroupLog | None = None,
        **options: Any,
    ) -> None:
        # transformers counts steps and epochs by a dataset. The sampler chooses the rows.
        rows = Dataset.from_dict({"row": range(sampler.row_count)})
        gathers = sampler.args.ds3_gather_for_generation
        super().__init__(gathers, train_dataset=rows, reward_funcs=_scored_by_the_sampler, **options)
        self.generation = generation
        self.kept_weights = None if generation.passes.adapts else {}
        self.sampler = sampler
        self.objective = objective
        self.update = update
        self.group_log = group_log
        # With num_iterations above 1, several steps learn from the same completions.
        self._lesson: Lesson | None = None

    def training_step(self, model: nn.Module, inputs: object, num_items_in_batch: Tensor | None) -> Tensor:
        """transformers calls this for each micro-batch that it expects. The last call takes the whole step."""
        if not self.accelerator.sync_gradients:
            return torch.zeros((), device=self.args.device)
        self.begin_step()
        model.train()
        metrics = StepMetrics(self.args.device)
        if self._lesson is None or self.state.global_step % self.num_iterations == 0:
            with metrics.timing("sampling"):
                self._lesson = self._new_lesson(metrics)
        with metrics.timing("update"):
            loss = self.update.learn(self, model, self._lesson, metrics)
        self._report(metrics)
        return loss

    def compute_loss(
        self, model: nn.Module, inputs: MicroBatch, return_outputs: bool = False, num_items_in_batch: object = None
    ) -> Tensor:
        scored_by = _OverTree(model, inputs.prefix) if self.micro_batch_limit else model
        loss = self.finite(self._compute_loss(scored_by, inputs))
        if self.loss_type in MEAN_OVER_ROWS:
            # TRL takes every micro-batch to be of the size that its settings name.
            return loss * len(inputs["advantages"]) / self.args.per_device_train_batch_size
        return loss

    def _new_lesson(self, metrics: StepMetrics) -> Lesson:
        policy = Policy(self, self.generation, metrics)
        groups = self.sampler.sample(policy, self.state, metrics)
        targets = self.objective(groups)

        metrics.pool_ranks()
        add_rewards(metrics, groups)
        for name, value in targets.metrics.items():
            metrics.add(name, value)
        if self.group_log:
            self.group_log.add(self.state.global_step + 1, groups, targets)
        if self.log_completions:
            self._keep_for_the_table(groups, targets, metrics)
        return self.update.prepare(self, groups, targets, policy.prompt_graph)

    def _prepare_inputs(self, generation_batch: MicroBatch) -> MicroBatch:
        """TRL would sample here."""
        return generation_batch

    def _get_per_token_logps_and_entropies(
        self,
        model: nn.Module | _OverTree,
        input_ids: Tensor,
        attention_mask: Tensor,
        logits_to_keep: int,
        batch_size: int | None = None,
        **options: Any,
    ) -> tuple[Tensor, Tensor | None, Tensor | None]:
        rows = input_ids, attention_mask, logits_to_keep
        if not isinstance(model, _OverTree):
            return super()._get_per_token_logps_and_entropies(model, *rows, batch_size, **options)
        unwrapped, candidates = self.transformers_model(model.model), options.get("sampling_mask")
        with self.accelerator.autocast():
            log_probs, entropies = shared_log_probs(model.model, unwrapped, *rows, candidates, model.prefix)
        return log_probs, entropies, None

    def _report(self, metrics: StepMetrics) -> None:
        seconds = metrics.seconds
        metrics.add("step_time", seconds["sampling"] + seconds["update"])
        metrics.add("generation_time", seconds["generation"])
        metrics.add("scoring_time", seconds["sampling"] - seconds["generation"])
        metrics.add("update_time", seconds["update"])
        metrics.add("computed_tokens", self.computed_tokens())
        self._metrics["train"].update(metrics.values)

    def _keep_for_the_table(self, groups: Sequence[Group], targets: Targets, metrics: StepMetrics) -> None:
        """TRL writes and prints its table of completions from these."""
        for trajectory in trajectories_of(groups):
            self._logs["prompt"].append(redact(self.processing_class.decode(trajectory.completion.prompt)))
            self._logs["completion"].append(redact(trajectory.text))
            self._logs["advantages"].append(torch.tensor(targets.advantages.get(trajectory, 0)).float().mean().item())
            for name, value in trajectory.terms.items():
                self._logs["rewards"][name].append(value)
        everyone = ranks.gather(dict(metrics.columns))
        for name in sorted(set().union(*everyone)):
            values = [value for theirs in everyone for value in theirs.get(name, ())]
            values = [redact(value) if isinstance(value, str) else value for value in values]
            # After refilling, a reward has seen more completions than the table has rows.
            fits = len(values) == len(self._logs["prompt"]) and "sampled_groups" not in metrics.values
            self._logs["extra"][name].extend(values if fits else [None] * len(self._logs["prompt"]))


def _scored_by_the_sampler(**_: object) -> NoReturn:
    raise AssertionError("TRL wants a reward function, and our step never calls it.")
