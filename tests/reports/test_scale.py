"""Runs are ranked only where `correct` means the same in all of them."""

from types import SimpleNamespace

import pytest

from grpo_recipes.reports.candidates import Candidate
from tests.support import runs


def scale(overrides):
    return Candidate({}, [SimpleNamespace(run=runs.compose(*overrides.split()), by_reward=False)]).scale


@pytest.mark.parametrize(
    ("first", "second", "comparable"),
    [
        ("reward=math", "reward=extraction", False),
        ("reward=math", "reward=math reward.marked_answers=false", False),
        ("reward=tool_call", "reward=tool_call reward.strict=false", False),
        ("reward=tool_call", "reward=tool_call_graded reward.marked_answers=false", True),
        ("reward=math", "reward=math reward.strict=false reward.terms.math_reward.weight=2", True),
    ],
)
def test_the_deciding_term_and_its_rules_must_agree(first, second, comparable):
    assert (scale(first) == scale(second)) is comparable
