import itertools
import random

import pytest

from grpo_recipes.evaluation.harm import direction
from grpo_recipes.evaluation.statistics import (
    accuracy_interval,
    detectable_gain,
    paired_gain,
    pass_at,
    sign_flip_p,
    wilson_interval,
)
from grpo_recipes.evaluation.wording import stage_findings

PAIRS = [(True, True), (False, True), (True, False), (False, False)]


def mcnemar_p(fixed, broken):
    return sign_flip_p([1] * fixed + [-1] * broken)


def simulate(conversations, lengths, alike, chances, runs=300):
    """The shares of runs with a verdict, and whose gain and accuracy are covered."""
    chance, found = random.Random(0), []
    for _ in range(runs):
        rows = [
            (*(shared if chance.random() < alike else chance.choices(PAIRS, chances)[0]), unit)
            for unit, shared in enumerate(chance.choices(PAIRS, chances, k=conversations))
            for _ in range(chance.choice(lengths))
        ]
        before, after, units = zip(*rows, strict=True)
        gain, accuracy = paired_gain(before, after, units), accuracy_interval(after, units)
        covered = gain["low"] <= chances[1] - chances[2] <= gain["high"]
        found.append((direction(gain) != "unclear", covered, accuracy["low"] <= sum(chances[:2]) <= accuracy["high"]))
    return [sum(column) / runs for column in zip(*found, strict=True)]


@pytest.mark.parametrize(
    ("correct", "n", "interval"), [(81, 263, (0.2553, 0.3662)), (0, 20, (0, 0.1611)), (1, 29, (0.0061, 0.1718))]
)
def test_wilson_intervals(correct, n, interval):
    assert wilson_interval(correct / n, n) == pytest.approx(interval, abs=1e-4)


def test_mcnemar_is_the_exact_binomial_test():
    assert mcnemar_p(6, 0) == 2 / 64
    assert mcnemar_p(2, 8) == mcnemar_p(8, 2) == 2 * (1 + 10 + 45) / 1024
    assert mcnemar_p(0, 0) == mcnemar_p(3, 3) == 1


@pytest.mark.parametrize("chances", [(0.3, 0.2, 0.1, 0.4), (0.02, 0.6, 0.01, 0.37), (0.5, 0.05, 0.05, 0.4)])
def test_the_gains_interval_covers_the_truth_95_times_in_100(chances):
    chance = random.Random(0)
    gains = [paired_gain(*zip(*chance.choices(PAIRS, chances, k=64), strict=True), range(64)) for _ in range(1000)]
    covered = sum(gain["low"] <= chances[1] - chances[2] <= gain["high"] for gain in gains) / len(gains)
    assert 0.93 < covered < 0.985


def test_no_change_is_not_certainty():
    gain = paired_gain([False] * 10, [False] * 10, range(10))
    assert gain["low"] < -0.2
    assert gain["high"] > 0.2
    assert gain["p"] == 1


def test_newcombes_own_example():
    gain = paired_gain(*zip(*[PAIRS[0]] * 36, *[PAIRS[1]] * 12, *[PAIRS[2]] * 2, strict=True), range(50))
    assert (gain["low"], gain["high"]) == pytest.approx((0.0569, 0.3404), abs=1e-4)


@pytest.mark.parametrize(("conversations", "lengths", "alike"), [(8, [10], 0.7), (30, [1, 2, 4, 12], 1), (30, [4], 0)])
def test_conversations_give_few_false_verdicts_and_honest_intervals(conversations, lengths, alike):
    false_verdicts, *coverage = simulate(conversations, lengths, alike, (0.3, 0.15, 0.15, 0.4))
    _, *coverage_of_a_gain = simulate(conversations, lengths, alike, (0.05, 0.3, 0.02, 0.63))
    assert false_verdicts <= 0.05
    assert min(*coverage, *coverage_of_a_gain) > 0.92


def test_turns_that_are_independent_still_show_a_gain():
    assert simulate(30, [4], 0, (0.3, 0.25, 0.05, 0.4))[0] > 0.85


def test_one_fixed_conversation_proves_nothing():
    units = [0] * 128 + list(range(1, 129))
    gain = paired_gain([False] * 256, [unit == 0 for unit in units], units)
    assert gain["p"] == 1
    assert gain["low"] < 0
    assert gain["fixed"] == 128


@pytest.mark.parametrize("rows", [20, 64, 256])
def test_the_detectable_gain_is_found_in_four_runs_of_five(rows):
    gain = detectable_gain(range(rows))
    assert 0.73 < simulate(rows, [1], 1, ((0.9 - gain) / 2, gain + 0.05, 0.05, (0.9 - gain) / 2))[0] < 0.9


def test_pass_at_k_counts_every_choice_of_k_samples():
    choices = list(itertools.combinations([True] * 2 + [False] * 6, 3))
    assert pass_at(3, 2, 8) == pytest.approx(sum(map(any, choices)) / len(choices))


@pytest.mark.parametrize(
    ("fixed", "broken", "said"),
    [
        (9, 0, "added a clear gain"),
        (5, 0, "added nothing that the test rows can confirm"),
        (2, 2, "added nothing"),
        (0, 5, "added nothing, and may have done harm"),
        (0, 9, "made the model worse"),
    ],
)
def test_a_stage_is_told_by_what_it_added(fixed, broken, said):
    before, after = zip(*[(0, 1)] * fixed, *[(1, 0)] * broken, *[(1, 1)] * 50, strict=True)
    gain = paired_gain(before, after, range(len(before)))
    [finding] = stage_findings({"stages": [{"name": "untrained"}, {"name": "sft"}, {"name": "grpo", "gain": gain}]})
    assert finding.startswith(f"After SFT, GRPO {said}: ")
