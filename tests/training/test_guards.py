import pytest

from grpo_recipes import compose
from grpo_recipes.training.guards import format_only_warning, stop_reason
from tests.support import runs

DEFAULT, RECIPE = compose().guards, compose("experiment=sagemaker_xlam").guards


def history(steps, rising=False, clipped=0.0, match=0.0, signal=0.5, format_reward=0.0):
    return [
        {
            "step": step,
            "reward": -0.1,
            "rewards/format_reward/mean": format_reward + rising * step / 1000,
            "completions/clipped_ratio": clipped,
            "full_match_rate": match,
            "signal_rate": signal,
        }
        for step in range(1, steps + 1)
    ]


def test_the_recipes_rule_stops_at_step_two_even_while_improving():
    assert stop_reason(history(1, clipped=0.9), RECIPE) is None
    assert stop_reason(history(2, clipped=0.9, rising=True), RECIPE).startswith("collapse")
    assert stop_reason(history(9, clipped=0.89), RECIPE) is None
    assert stop_reason(history(9, clipped=1, match=0.01), RECIPE) is None


def test_by_default_a_cold_start_that_improves_goes_on():
    assert stop_reason(history(10, clipped=1), DEFAULT) is None
    assert "max_completion_length" in stop_reason(history(11, clipped=1), DEFAULT)
    assert stop_reason(history(60, clipped=1, rising=True), DEFAULT) is None


def test_a_long_stretch_without_signal_stops_with_advice_that_fits():
    assert stop_reason(history(24, signal=0), DEFAULT) is None
    assert "temperature" in stop_reason(history(25, signal=0), DEFAULT)
    assert "harder rows" in stop_reason(history(25, signal=0, match=1), DEFAULT)
    assert stop_reason(history(24, signal=0) + history(1) + history(24, signal=0), DEFAULT) is None


def test_guards_can_be_switched_off():
    guards = compose("guards.collapse.enabled=false", "guards.no_signal.enabled=false").guards
    assert stop_reason(history(60, clipped=1, signal=0), guards) is None


def test_full_format_with_nothing_correct_is_warned_of():
    assert "only the format" in format_only_warning(history(5, format_reward=1), 100)
    assert format_only_warning(history(4, format_reward=1), 100) is None
    assert format_only_warning(history(9, format_reward=1, match=0.1), 100) is None


@pytest.mark.slow
def test_a_run_whose_completions_are_all_masked_is_stopped_although_their_rewards_differ(toy):
    never_ends = ["trainer.generation_kwargs={min_new_tokens:6}", "trainer.mask_truncated_completions=true"]
    folder = runs.train(*toy, *never_ends, "guards.no_signal.patience=2", "eval.size=0", status="stopped")
    metrics = folder.read_metrics()
    assert [(line["grad_norm"], line["signal_rate"]) for line in metrics] == [(0, 0)] * 2
    assert all(line["reward_std"] for line in metrics)
    assert "100% of completions were cut off, and trainer.mask_truncated" in folder.read_state()["reason"]
