"""`check` names each way of answering without skill that the person's own reward would accept."""

import json

import pytest

from grpo_recipes import Example
from grpo_recipes.launch.checks.answers import check_rewards, check_tests
from tests.support import runs

CITIES = ["Oslo", "Rome", "Bern", "Lima", "Kyiv", "Doha"]
ROWS = [Example(city, [{"role": "user", "content": f"Is it {city} or not?"}], answer=city) for city in CITIES]
RECORDS = [Example(row.id, row.messages, answer=json.dumps({"city": row.answer, "n": 3})) for row in ROWS]


def mentions(completion, example):
    return example.answer in completion


def has_the_keys(completion, example):
    return completion.startswith('{"city"') and (example.id in completion or '""' in completion)


def is_exact(completion, example):
    return completion == example.answer


def warnings(reward, rows, judge="null"):
    run = runs.compose("reward=toy", "reward.judge=null" if judge == "null" else f"reward.judge._target_={judge}")
    settings = run.to_settings()
    settings["reward"]["terms"]["share"]["_target_"] = f"{__name__}.{reward.__name__}"
    return " ".join(finding.text for finding in check_rewards(type(run).from_settings(settings), rows))


@pytest.mark.parametrize(
    ("reward", "rows", "shortcut"),
    [
        (mentions, ROWS, "takes the request, repeated as correct for 6 of 6"),
        (mentions, ROWS, "takes every answer at once as correct for 6 of 6"),
        (has_the_keys, RECORDS, "takes an answer whose values are blank as correct for 6 of 6"),
        (is_exact, [Example(row.id, row.messages, answer="no") for row in ROWS], "'no' is correct for 6 of 6"),
    ],
)
def test_a_shortcut_that_counts_as_correct_is_named(reward, rows, shortcut):
    assert shortcut in warnings(reward, rows)


def test_a_shortcut_that_only_earns_the_reward_is_named():
    assert "as high for every answer at once as for the gold" in warnings(mentions, ROWS, f"{__name__}.is_exact")


def test_a_strict_reward_is_left_in_peace():
    assert not warnings(is_exact, ROWS)
    assert not warnings(is_exact, RECORDS)


def test_rows_whose_tests_pass_a_solution_that_does_nothing_are_named(tmp_path, sandbox_kinds):
    rows = [{"question": "f", "tests": "assert f(1) == 2"}, {"question": "g", "tests": "assert not g(1)"}]
    run = runs.compose("dataset=file", "reward=code", f"dataset.path={runs.write_jsonl(tmp_path / 'a.jsonl', rows)}")
    (finding,) = check_tests(run, run.load_examples().examples)
    assert "passes the tests of 1 of 2 rows, such as 1." in finding.text
    assert finding.refuses
