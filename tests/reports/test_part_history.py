"""When a part counts as collapsed. All counts are generated."""

import pytest

from grpo_recipes.reports.part_history import collapses, part_histories
from tests.reports.scripted_runs import GROUP, sampled_steps


def collapsed(lines):
    return [each.name for each in collapses(part_histories(lines), GROUP)]


def one_part(correct, sampled=None):
    counts = zip(correct, sampled or [GROUP] * len(correct), strict=True)
    return [{"step": n, "parts/a/b/correct": c, "parts/a/b/sampled": s} for n, (c, s) in enumerate(counts, 1)]


@pytest.mark.parametrize(
    ("correct", "step"),
    [
        ([3, 5, 0, 2, 4, 3, 1, 4, *[0] * 14], 9),
        ([8] * 12 + [0] * 4, 13),
        ([6] * 12 + [0] * 10 + [1], 13),
        ([0] * 8 + [2, 5, 7, 8, 8, 6, 7, 8, 6, 5, 7, 4] + [0] * 12, 21),
    ],
    ids=["weak", "mastered", "a lucky last step", "learned and lost"],
)
def test_a_part_that_was_often_right_and_then_stays_wrong_has_collapsed(correct, step):
    (found,) = collapses(part_histories(one_part(correct)), GROUP)
    assert (found.name, found.step, found.before.correct) == ("a/b", step, sum(correct[: step - 1]))


@pytest.mark.parametrize(
    "correct",
    [[8, 8, 0, 0], [8] * 20 + [0], [0] * 30, [8, *[0] * 20], [8] * 15 + [3] * 15, [6] * 9 + [0] * 9 + [6] * 4],
    ids=["few steps", "one bad group", "never right", "one easy row", "only lower", "came back"],
)
def test_these_are_no_collapse(correct):
    assert not collapsed(one_part(correct))


def test_a_part_that_is_only_drawn_less_has_not_collapsed():
    assert not collapsed(one_part([16] * 30 + [0] * 5, [64] * 30 + [8] * 5))


@pytest.mark.parametrize(("parts", "steps", "groups"), [(2, 20, 2), (6, 24, 6), (25, 100, 16)])
@pytest.mark.parametrize("alike", [0.1, 0.95])
def test_noise_is_rarely_called_a_collapse(parts, steps, groups, alike):
    steady = {str(n): (0.15 + 0.6 * n / parts,) * 2 + (1,) for n in range(parts)}
    assert sum(bool(collapsed(sampled_steps(steady, steps, groups, seed, alike))) for seed in range(100)) <= 5


def test_a_real_fall_is_mostly_found_and_only_in_its_part():
    courses = {"weak": (0.5, 0, 2)} | {str(n): (0.8, 0.95, 1) for n in range(5)}
    found = [collapsed(sampled_steps(courses, 24, 8, seed)) for seed in range(100)]
    assert found.count(["weak"]) >= 80
    assert found.count(["weak"]) + found.count([]) == 100
