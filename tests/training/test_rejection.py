"""Rejection sampling: what it keeps, and that its gradient is that of a plain likelihood."""

import math
from dataclasses import replace

import pytest
import torch
from transformers import AutoModelForCausalLM

from grpo_recipes.config.schema import Guards
from grpo_recipes.training.guards import stop_reason
from grpo_recipes.training.step.groups import Group, trajectories_of
from grpo_recipes.training.step.objectives import rejection
from tests.support import gradients, models, runs
from tests.training.test_objectives import group


def weights_of(groups, knows_correct=True, equal_prompts=True):
    targets = rejection(groups, knows_correct, equal_prompts)
    return [targets.advantages.get(each) for each in trajectories_of(groups)]


def test_only_correct_completions_are_learned_and_each_prompt_counts_alike():
    groups = [group(0, 1.0, 1.0, 1.0), group(1, 1.0, 0.9, math.nan), group(2, 0.5, 0.0, 0.0)]
    assert weights_of(groups) == pytest.approx([2 / 3] * 3 + [2] + [None] * 5)
    assert weights_of(groups, equal_prompts=False) == [1] * 4 + [None] * 5
    assert rejection(groups, True, True).metrics == {"accepted_rate": 4 / 9}
    assert weights_of([group(0, 1.0, masked=True)]) == [None]


def test_where_nothing_says_what_is_correct_the_best_of_each_group_is_learned():
    groups = [group(0, 0.2, 0.7, math.nan), group(1, 0.4, 0.4, 0.4)]
    assert weights_of(groups, knows_correct=False) == [None, 1, None, None, None, None]


def test_a_run_stops_when_only_partial_credit_is_earned():
    step = {"step": 1, "completions/clipped_ratio": 0, "signal_rate": 1, "accepted_rate": 0}
    assert "no completion was accepted" in stop_reason([step] * 25, Guards())
    assert not stop_reason([step] * 24 + [step | {"accepted_rate": 0.1}], Guards())


def assert_gradient_of_the_likelihood(model_path, **kind):
    """The three groups have three, one and no accepted completion."""
    accepted = []

    def objective(groups, _):
        judged = [
            Group(each.row, [replace(one, correct=n < count) for n, one in enumerate(each.trajectories)])
            for each, count in zip(groups, (3, 1, 0), strict=True)
        ]
        targets = rejection(judged, True, True)
        accepted.extend(one.completion for one in targets.advantages)
        pairs = zip(trajectories_of(groups), trajectories_of(judged), strict=True)
        return replace(targets, advantages={a: targets.advantages[b] for a, b in pairs if b in targets.advantages})

    _, (actual,) = gradients.train(gradients.ours(objective=objective, **kind), model_path, max_steps=1, temperature=1)
    model = AutoModelForCausalLM.from_pretrained(model_path)
    learned = sum(sum(each.mask) for each in accepted)
    for each, weight in zip(accepted, (2 / 3, 2 / 3, 2 / 3, 2), strict=True):
        own = [token if is_own else -100 for token, is_own in zip(each.tokens, each.mask, strict=True)]
        labels = torch.tensor([[-100] * len(each.prompt) + own])
        loss = model(torch.tensor([each.prompt + each.tokens]), labels=labels).loss
        (weight * loss * sum(each.mask) / learned).backward()
    expected = {name: weight.grad for name, weight in model.named_parameters()}
    assert max(each.abs().max() for each in expected.values()) > 1e-2
    torch.testing.assert_close(actual, expected, rtol=0, atol=2e-5)
    return accepted


@pytest.mark.slow
@pytest.mark.parametrize("shares", [True, False])
def test_the_gradient_is_that_of_the_likelihood_of_the_accepted_replies(tiny_model, shares):
    assert_gradient_of_the_likelihood(tiny_model, replies=gradients.fixed_completions, shares=shares)


@pytest.mark.slow
def test_an_episode_is_learned_without_its_tool_results(tmp_path):
    model = models.write_caller(tmp_path / "model")
    accepted = assert_gradient_of_the_likelihood(model, replies=gradients.scripted_turns, with_tool=True)
    assert any(0 in each.mask for each in accepted)


@pytest.mark.slow
def test_two_ranks_learn_and_a_resume_changes_nothing(toy, tmp_path):
    settings = [*toy, "method=rejection", "backend.processes=2", "eval.size=0"]
    whole = runs.train(*settings, "trainer.max_steps=6", f"output_dir={tmp_path}/whole")
    assert any(step["accepted_rate"] for step in whole.read_metrics())
    assert all(step["accepted_rate"] == step["full_match_rate"] for step in whole.read_metrics())
    runs.train(*settings, "trainer.max_steps=3")
    runs.assert_same_run(runs.train(*settings, "trainer.max_steps=6"), whole)
