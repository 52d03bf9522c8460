import random

import pytest

from grpo_recipes import Example
from grpo_recipes.core.example import RenderedExample
from grpo_recipes.evaluation.results import write_results
from grpo_recipes.evaluation.statistics import mcnemar_p, paired_gain, wilson_interval
from grpo_recipes.store.folder import RunFolder


@pytest.mark.parametrize(
    ("correct", "n", "interval"), [(81, 263, (0.2553, 0.3662)), (0, 20, (0, 0.1611)), (1, 29, (0.0061, 0.1718))]
)
def test_wilson_intervals(correct, n, interval):
    assert wilson_interval(correct, n) == pytest.approx(interval, abs=1e-4)


def test_mcnemar_is_the_exact_binomial_test():
    assert mcnemar_p(6, 0) == 2 / 64
    assert mcnemar_p(2, 8) == mcnemar_p(8, 2) == 2 * (1 + 10 + 45) / 1024
    assert mcnemar_p(0, 0) == mcnemar_p(3, 3) == 1


@pytest.mark.parametrize("chances", [(0.3, 0.2, 0.1, 0.4), (0.02, 0.6, 0.01, 0.37), (0.5, 0.05, 0.05, 0.4)])
def test_the_gains_interval_covers_the_truth_95_times_in_100(chances):
    chance, pairs = random.Random(0), [(True, True), (False, True), (True, False), (False, False)]
    gains = [paired_gain(*zip(*chance.choices(pairs, chances, k=64), strict=True)) for _ in range(2000)]
    covered = sum(gain["low"] <= chances[1] - chances[2] <= gain["high"] for gain in gains) / len(gains)
    assert 0.93 < covered < 0.985


def test_no_change_is_not_certainty():
    gain = paired_gain([False] * 10, [False] * 10)
    assert gain["low"] < -0.2 and gain["high"] > 0.2 and gain["p"] == 1


def test_the_gain_that_is_only_format_is_told_apart(tmp_path):
    right, wordy, wrong = ({"correct": c, "lenient": x} for c, x in [(True, True), (False, True), (False, False)])
    rows = [RenderedExample(Example(str(number), []), "") for number in range(5)]
    folder = RunFolder(tmp_path)
    held_out = {"test": rows[:4], "validation": rows[4:]}
    write_results(folder, held_out, [wordy, wordy, wrong, wrong, right], [right, right, right, wrong, wrong])
    evaluation = folder.read_evaluation()
    assert (evaluation["n"], evaluation["gain"]["value"], evaluation["gain"]["format_only"]) == (4, 0.75, 0.5)
    assert evaluation["validation"]["gain"]["value"] == -1
