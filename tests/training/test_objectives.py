"""Objectives need no model, and a new one is a short function in a file of its own."""

import math

import pytest

from grpo_recipes.training.step.groups import Completion, Group, Trajectory, trajectories_of
from grpo_recipes.training.step.objectives import Normalization, grpo, guided
from grpo_recipes.training.step.rehearsal import Rehearsal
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


def test_rehearsal_adds_gold_rows_and_begins_with_a_part_that_had_no_right_answer():
    parts, gold = list("abcd") * 100, list(range(12))
    rehearsal = Rehearsal(lambda groups: grpo(groups, UNSCALED), 3, gold, parts)
    seen = set()
    for row in range(20, 400, 4):
        groups = [group(row, 1.0, 0.0, 0.0, 0.0), group(row + 2, 0.0, 0.0, 0.0, 0.0)]
        targets = rehearsal(groups)
        assert targets == rehearsal(groups)
        assert targets.advantages == grpo(groups, UNSCALED).advantages
        assert (len(set(targets.gold_rows)), parts[targets.gold_rows[0]], targets.gold_weight) == (3, "c", 2)
        seen.update(targets.gold_rows)
    assert seen == set(gold)


def test_rehearsal_keeps_what_guidance_chose_and_needs_no_gold_row():
    def guidance(groups):
        return guided(groups, UNSCALED, lambda row: True, weight=3)

    groups = [group(1, 0.0, 0.0)]
    targets = Rehearsal(guidance, 4, [0], "ab")(groups)
    assert (targets.gold_rows, targets.gold_weight) == ([1, 0], 3)
    assert Rehearsal(guidance, 4, [], "ab")(groups).gold_rows == [1]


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
