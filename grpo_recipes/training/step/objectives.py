"""Each objective turns a step's groups into what is to be learned. None of them needs a model."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor
from trl.trainer.utils import nanstd

from grpo_recipes.training.step.groups import Group, Targets, Trajectory, trajectories_of

_EPSILON = 1e-4


@dataclass(frozen=True)
class Normalization:
    """`weights` are the reward terms'. The others are TRL's `scale_rewards` and `multi_objective_aggregation`."""

    weights: Sequence[float]
    scale: str = "group"
    aggregation: str = "sum_then_normalize"


def grpo(groups: Sequence[Group], normalization: Normalization) -> Targets:
    """A trajectory's advantage is how far its reward lies above its group's mean. The arithmetic is TRL's."""
    trajectories = trajectories_of(groups)
    rewards = torch.tensor([trajectory.reward for trajectory in trajectories]).view(len(groups), -1)
    if normalization.aggregation == "normalize_then_sum":
        rewards = _sum_of_normalized_terms(groups, normalization.weights).masked_fill(rewards.isnan(), torch.nan)
        spread = nanstd(rewards.flatten())
        advantages = (rewards - rewards.nanmean()) / (spread + _EPSILON)
    else:
        spread = nanstd(rewards.flatten()) if normalization.scale == "batch" else nanstd(rewards, dim=1, keepdim=True)
        advantages = rewards - rewards.nanmean(dim=1, keepdim=True)
        if normalization.scale != "none":
            advantages = advantages / (spread + _EPSILON)
    without_spread = torch.isclose(spread, torch.zeros_like(spread)).float().mean().item()
    values = advantages.nan_to_num(nan=0.0).flatten().tolist()
    return Targets(dict(zip(trajectories, values, strict=True)), metrics={"frac_reward_zero_std": without_spread})


def guided(
    groups: Sequence[Group], normalization: Normalization, has_gold: Callable[[int], bool], weight: float
) -> Targets:
    """GRPO, except that a group with no correct completion learns its row's gold answer instead."""
    usual = grpo(groups, normalization)
    failed = [group for group in groups if not group.correct and has_gold(group.row)]
    replaced = set(trajectories_of(failed))
    return Targets(
        advantages={each: advantage for each, advantage in usual.advantages.items() if each not in replaced},
        gold_rows=[group.row for group in failed],
        gold_weight=weight,
        metrics={**usual.metrics, "guided_rate": len(failed) / len(groups)},
    )


def rejection(groups: Sequence[Group], knows_correct: bool, equal_prompts: bool) -> Targets:
    """Learns the accepted completions and no others. A positive advantage makes TRL's loss their likelihood.

    Without `equal_prompts`, the easy prompts, which have the most accepted completions, crowd out the hard ones.
    """
    kept = [accepted for accepted in (_accepted(group, knows_correct) for group in groups) if accepted]
    count = sum(map(len, kept))
    weights: dict[Trajectory, float] = {}
    for accepted in kept:
        # Their mean is 1, so a learning rate means the same either way.
        weights |= dict.fromkeys(accepted, count / len(kept) / len(accepted) if equal_prompts else 1.0)
    return Targets(weights, metrics={"accepted_rate": count / len(trajectories_of(groups))})


def distill(groups: Sequence[Group], normalization: Normalization, reward_weight: float) -> Targets:
    """With the teacher's advantages alone, the expected gradient is that of the reverse KL at each sampled position."""
    trajectories = trajectories_of(groups)
    by_reward = Targets(dict.fromkeys(trajectories, 0.0))
    if reward_weight:
        by_reward = grpo(groups, normalization)
    advantages, total = {}, 0.0
    for each in trajectories:
        of_reward, of_teacher = by_reward.advantages[each], each.completion.teacher_advantages
        assert isinstance(of_reward, float)
        assert of_teacher is not None
        advantages[each] = [value + reward_weight * of_reward for value in of_teacher]
        total += sum(of_teacher)
    own_tokens = sum(sum(each.completion.mask) for each in trajectories)
    return Targets(advantages, metrics={**by_reward.metrics, "teacher_kl": -total / max(own_tokens, 1)})


def _accepted(group: Group, knows_correct: bool) -> list[Trajectory]:
    """The correct completions. Where nothing says what is correct, those that beat the rest of their group."""
    usable = [each for each in group.trajectories if not (each.masked or math.isnan(each.reward))]
    if knows_correct:
        return [each for each in usable if each.correct]
    if not group.has_signal:
        return []
    best = max(each.reward for each in usable)
    return [each for each in usable if each.reward == best]


def _sum_of_normalized_terms(groups: Sequence[Group], weights: Sequence[float]) -> Tensor:
    terms = torch.tensor([[list(each.terms.values()) for each in group.trajectories] for group in groups])
    normalized = (terms - terms.nanmean(dim=1, keepdim=True)) / (nanstd(terms, dim=1, keepdim=True) + _EPSILON)
    return (normalized * torch.tensor(weights)).nansum(dim=2)
