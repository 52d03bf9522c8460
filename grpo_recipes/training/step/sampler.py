"""Draws a step's training rows, has the policy complete them, and scores the completions."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

import torch
from transformers import TrainerState
from trl import GRPOConfig

from grpo_recipes.rewards.scorer import Score
from grpo_recipes.system import ranks
from grpo_recipes.training.step.drawing import AdaptiveQueue, Parts
from grpo_recipes.training.step.groups import Completion, Group, Trajectory, trajectories_of
from grpo_recipes.training.step.metrics import StepMetrics, add_lengths, add_parts
from grpo_recipes.training.step.policy import Policy
from grpo_recipes.training.step.rollouts import Rollouts
from grpo_recipes.training.step.row_order import Queue, RowQueue, WholeSteps
from grpo_recipes.training.step.scoring import StepScorer

# Its place among the trainer's state, which goes into every checkpoint.
_QUEUE = "PromptQueue"


@dataclass(frozen=True)
class Drawing:
    """How rows are chosen: by what they can teach if there are `parts`, and otherwise in epochs.

    Up to `refill_rounds` times, new rows take the place of each group for which `teaches` is false.
    """

    parts: Parts | None = None
    revisit_solved: float = 1
    refill_rounds: int = 0
    teaches: Callable[[Group], bool] = lambda group: group.has_signal

    @property
    def skips_rows(self) -> bool:
        return self.refill_rounds > 0 or self.revisit_solved < 1

    def queue(self, rows: int, args: GRPOConfig, state: TrainerState) -> Queue:
        saved = state.stateful_callbacks.get(_QUEUE, {})
        in_epochs: Queue = WholeSteps(rows, args.seed, args.shuffle_dataset, state.global_step // args.num_iterations)
        if self.skips_rows:
            in_epochs = RowQueue(rows, args.seed, args.shuffle_dataset, self.revisit_solved, saved)
        if not self.parts:
            return in_epochs
        return AdaptiveQueue(self.parts, args.seed, self.revisit_solved, in_epochs, saved)


@dataclass(frozen=True)
class Sampler:
    """`weights` are the reward terms', by name. `logged_parts` has each row's part, where success is logged by part."""

    args: GRPOConfig
    row_count: int
    rollouts: Rollouts
    scorer: StepScorer
    weights: Mapping[str, float]
    drawing: Drawing = field(default_factory=Drawing)
    logged_parts: Sequence[str] | None = None

    @property
    def groups_per_step(self) -> int:
        return self.args.generation_batch_size // self.args.num_generations

    def sample(self, policy: Policy, state: TrainerState, metrics: StepMetrics) -> list[Group]:
        """All ranks call this together, and each gets all the groups."""
        queue = self.drawing.queue(self.row_count, self.args, state)
        # Every round's completions must divide evenly among the ranks.
        multiple = ranks.world_size() // math.gcd(ranks.world_size(), self.args.num_generations)
        groups: list[Group] = []
        teaching: list[Group] = []
        for _ in range(1 + self.drawing.refill_rounds):
            missing = self.groups_per_step - len(teaching)
            if missing <= 0:
                break
            rows = queue.take(math.ceil(missing / multiple) * multiple)
            for group in self._sample_rows(rows, policy, state, metrics):
                queue.record(group.row, group.correct, group.scored)
                groups.append(group)
                if self.drawing.skips_rows and self.drawing.teaches(group):
                    teaching.append(group)
        state.stateful_callbacks[_QUEUE] = queue.state
        self._count(groups, state, metrics)
        if not self.drawing.skips_rows:
            return groups
        metrics.add("sampled_groups", len(groups))
        others = [group for group in groups if group not in teaching]
        return (teaching + others)[: self.groups_per_step]

    def _count(self, groups: Sequence[Group], state: TrainerState, metrics: StepMetrics) -> None:
        """Only once all is scored, since a step that cannot be scored is taken again after a resume."""
        completions = [trajectory.completion for trajectory in trajectories_of(groups)]
        state.num_input_tokens_seen += sum(len(each.prompt) + sum(each.mask) for each in completions)
        metrics.add("num_tokens", state.num_input_tokens_seen)
        if self.logged_parts:
            add_parts(metrics, groups, self.logged_parts)

    def _sample_rows(self, rows: list[int], policy: Policy, state: TrainerState, metrics: StepMetrics) -> list[Group]:
        size = self.args.num_generations
        mine = ranks.my_share([row for row in rows for _ in range(size)])
        completions, texts = self.rollouts.roll_out(policy, mine, f"{self.args.seed}:{state.global_step}", metrics)
        items = list(zip(mine, texts, (completion.tokens for completion in completions), strict=True))
        scores = self.scorer.score(items, state, metrics)
        trajectories = [
            self._trajectory(completion, text, score, policy.stops)
            for completion, text, score in zip(completions, texts, scores, strict=True)
        ]
        every = [trajectory for theirs in ranks.gather(trajectories) for trajectory in theirs]
        groups = [Group(row, every[place * size : (place + 1) * size]) for place, row in enumerate(rows)]
        add_lengths(metrics, groups, policy.stops)
        return groups

    def _trajectory(self, completion: Completion, text: str, score: Score, stops: Sequence[int]) -> Trajectory:
        values = [score.terms[name] for name in self.weights]
        # In float32, as TRL adds them up, so that equal rewards there are equal here.
        terms = torch.tensor([math.nan if value is None else value for value in values], dtype=torch.float32)
        reward = (terms * torch.tensor(list(self.weights.values()))).nansum().item()
        return Trajectory(
            completion=completion,
            # An episode's environment stays on its rank.
            text=str(text),
            terms=dict(zip(self.weights, terms.tolist(), strict=True)),
            reward=math.nan if terms.isnan().all() else reward,
            correct=score.verdict.correct,
            masked=self.args.mask_truncated_completions and completion.tokens[-1] not in stops,
            mistake=score.verdict.mistake,
        )
