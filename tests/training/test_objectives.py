"""Objectives need no model, and a new one is a short function in a file of its own."""

import math

import pytest

from grpo_recipes.training.step.groups import Completion, Group, Trajectory, trajectories_of
from grpo_recipes.training.step.objectives import Normalization, grpo, guided
from tests.support import runs

UNSCALED = Normalization([1.0], scale="none")
OWN_METHOD = """
from grpo_recipes.training.grpo import Grpo
from grpo_recipes.training.step.groups import Targets


def best_of_group(groups):
    best = [max(group.trajectories, key=lambda trajectory: trajectory.reward) for group in groups]
    return Targets(dict.fromkeys(best, 1.0), metrics={"learned": len(best)})


class BestOfGroup(Grpo):
    def objective(self, context):
        return best_of_group
"""


def group(row, *rewards, masked=False):
    completion = Completion([1], [2], [1])
    return Group(row, [Trajectory(completion, "", {"r": reward}, reward, reward == 1, masked) for reward in rewards])


def test_an_advantage_is_the_distance_from_the_groups_mean():
    groups = [group(0, 1.0, 0.0, math.nan), group(1, 0.5, 0.5, 0.5)]
    targets = grpo(groups, UNSCALED)
    assert [targets.advantages[each] for each in trajectories_of(groups)] == [0.5, -0.5, 0, 0, 0, 0]
    assert targets.metrics == {"frac_reward_zero_std": 0.5}
    assert targets.gold_rows is None


def test_guided_replaces_only_the_failed_groups_that_have_a_gold_answer():
    right, failed, without_gold = group(0, 1.0, 0.0), group(1, 0.2, 0.0), group(2, 0.2, 0.0)
    targets = guided([right, failed, without_gold], UNSCALED, lambda row: row != 2, weight=2)
    assert list(targets.advantages) == trajectories_of([right, without_gold])
    assert (targets.gold_rows, targets.gold_weight) == ([1], 2)


def test_a_group_has_signal_if_its_scored_rewards_differ_and_one_is_learned():
    assert group(0, 1.0, 0.0).has_signal
    assert not group(0, 1.0, math.nan).has_signal
    assert not group(0, 1.0, 0.0, masked=True).has_signal


@pytest.mark.slow
def test_an_objective_in_one_file_trains(toy, tmp_path, monkeypatch):
    (tmp_path / "best_of_group.py").write_text(OWN_METHOD)
    monkeypatch.chdir(tmp_path)
    steps = runs.train(*toy, "method.stages.grpo._target_=best_of_group.BestOfGroup", "eval.size=0").read_metrics()
    assert {step["learned"] for step in steps} == {2}
    assert steps[-1]["reward"] > steps[0]["reward"] + 0.2
