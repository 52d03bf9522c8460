"""Draws a step's training rows, has the policy complete them, and scores the completions."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import torch
from transformers import TrainerState
from trl import GRPOConfig

from grpo_recipes.rewards.scorer import Score
from grpo_recipes.system import ranks
from grpo_recipes.training.step.groups import Completion, Group, Objective, Trajectory, trajectories_of
from grpo_recipes.training.step.metrics import StepMetrics, add_lengths
from grpo_recipes.training.step.policy import Policy
from grpo_recipes.training.step.rollouts import Rollouts
from grpo_recipes.training.step.row_order import RowQueue, epoch_order
from grpo_recipes.training.step.scoring import StepScorer

# Its place among the trainer's state, which goes into every checkpoint.
_QUEUE = "PromptQueue"


@dataclass(frozen=True)
class Sampler:
    """Goes through the `row_count` training rows in epochs. `weights` are the reward terms', by name."""

    args: GRPOConfig
    row_count: int
    rollouts: Rollouts
    scorer: StepScorer
    weights: Mapping[str, float]

    @property
    def groups_per_step(self) -> int:
        return self.args.generation_batch_size // self.args.num_generations

    def sample(self, policy: Policy, state: TrainerState, metrics: StepMetrics) -> list[Group]:
        """All ranks call this together, and each gets all the groups."""
        count = self.groups_per_step
        # An epoch leaves out the rows that would not fill a step.
        epoch, place = divmod(state.global_step // self.args.num_iterations, self.row_count // count)
        order = epoch_order(self.row_count, self.args.seed, epoch, self.args.shuffle_dataset)
        groups = self._sample_rows(order[place * count : (place + 1) * count], policy, state, metrics)
        _count_tokens(groups, state, metrics)
        return groups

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


@dataclass(frozen=True)
class RefillingSampler(Sampler):
    """Spends rollouts where they teach: new rows replace groups without signal, and solved rows come less often."""

    objective: Objective
    refill_rounds: int
    revisit_solved: float

    def sample(self, policy: Policy, state: TrainerState, metrics: StepMetrics) -> list[Group]:
        args, saved = self.args, state.stateful_callbacks.get(_QUEUE, {})
        queue = RowQueue(self.row_count, args.seed, args.shuffle_dataset, self.revisit_solved, saved)
        # Every round's completions must divide evenly among the ranks.
        multiple = ranks.world_size() // math.gcd(ranks.world_size(), args.num_generations)
        teaching: list[Group] = []
        others: list[Group] = []
        for _ in range(1 + self.refill_rounds):
            missing = self.groups_per_step - len(teaching)
            if missing <= 0:
                break
            rows = queue.take(math.ceil(missing / multiple) * multiple)
            for group in self._sample_rows(rows, policy, state, metrics):
                queue.record(group.row, solved=group.correct == args.num_generations)
                if group.has_signal or self.objective([group]).gold_rows:
                    teaching.append(group)
                else:
                    others.append(group)
        state.stateful_callbacks[_QUEUE] = queue.state
        groups = teaching + others
        metrics.add("sampled_groups", len(groups))
        _count_tokens(groups, state, metrics)
        return groups[: self.groups_per_step]


def _count_tokens(groups: Sequence[Group], state: TrainerState, metrics: StepMetrics) -> None:
    """Only once all is scored, since a step that cannot be scored is taken again after a resume."""
    completions = [trajectory.completion for trajectory in trajectories_of(groups)]
    state.num_input_tokens_seen += sum(len(completion.prompt) + sum(completion.mask) for completion in completions)
    metrics.add("num_tokens", state.num_input_tokens_seen)
