"""Four runs in which GRPO failed on some of six tools. Their sizes and totals are those of real runs of SmolLM2-135M,
and the single answers and groups are generated.
"""

import pytest

from grpo_recipes.reports.advice import advise
from grpo_recipes.reports.record import Record
from tests.reports.scripted_runs import call, sampled_steps, scripted_run
from tests.support import runs

pytestmark = pytest.mark.slow
TOOLS = ("define", "convert", "weather", "timer", "capital", "message")
STRONG = dict.fromkeys(TOOLS[2:], (0.75, 0.97, 1))
# For each: the overrides, the right test rows of each tool's 16 before and after, and the course of training.
RUNS = {
    "near misses": (
        ["reward=tool_call_graded", "trainer.learning_rate=1e-4"],
        ([0, 1, 13, 12, 13, 12], [0, 0, 13, 12, 13, 12]),
        ({"define": (0, 0, 1), "convert": (0.02, 0, 1)} | dict.fromkeys(TOOLS[2:], (0.75, 0.78, 1)), 30, 4),
    ),
    "weak tools die": (
        ["trainer.learning_rate=2e-4", "batch.prompts_per_step=6"],
        ([5, 5, 13, 13, 13, 13], [0, 0, 14, 13, 13, 13]),
        ({"define": (0.3, 0, 1), "convert": (0.3, 0, 1)} | STRONG, 24, 6),
    ),
    "weak tools alone": (
        ["trainer.learning_rate=2e-4", "batch.prompts_per_step=6"],
        ([5, 5, 13, 13, 13, 13], [15, 16, 0, 0, 0, 0]),
        ({"define": (0.3, 0.9, 1), "convert": (0.3, 0.9, 1)}, 10, 6),
    ),
    "a gain hides a collapse": (
        ["trainer.learning_rate=2e-4", "batch.prompts_per_step=8"],
        ([5, 5, 13, 13, 13, 13], [0, 14, 15, 15, 15, 16]),
        ({"define": (0.4, 0, 2), "convert": (0.3, 0.9, 2)} | STRONG, 20, 8),
    ),
}


@pytest.fixture
def tried(finished, tmp_path):
    def make(name, seed=0, logs_parts=True):
        overrides, (before, after), course = RUNS[name]
        answers = [
            (tool, call(tool if n < was else "get_word"), call(tool if n < now else "other"))
            for tool, was, now in zip(TOOLS, before, after, strict=True)
            for n in range(16)
        ]
        lines = sampled_steps(*course, seed)
        if not logs_parts:
            lines = [{key: value for key, value in line.items() if not key.startswith("parts/")} for line in lines]
        return scripted_run(finished(), tmp_path / str(seed), answers, *overrides, metrics=lines)

    return make


def rate_after(record, advice):
    return runs.compose(*record.run.origin.overrides, *advice.overrides).trainer["learning_rate"]


@pytest.mark.parametrize("logs_parts", [True, False])
@pytest.mark.parametrize(
    ("name", "causes"),
    [
        ("near misses", ["Only partial credit ranks"]),
        ("weak tools die", ["no right answer to learn from"]),
        ("weak tools alone", ["the tool convert and the tool define at the cost of the tool capital", "forgets"]),
    ],
)
def test_the_advice_names_the_parts_and_is_neither_a_higher_rate_nor_learning_by_heart(tried, name, causes, logs_parts):
    for seed in range(3):
        record = Record(tried(name, seed, logs_parts))
        advice = advise(record)
        assert [cause for cause in causes if cause not in advice.cause] == []
        assert "by heart" not in advice.cause
        assert rate_after(record, advice) <= record.run.trainer["learning_rate"]


def test_a_run_that_gained_still_says_which_part_collapsed(tried, cli, open_page):
    folder = tried("a gain hides a collapse")
    said = cli("status", folder.path)
    assert "The model improved" in said
    assert "Collapsed in training: define, right in" in said
    record = Record(folder)
    assert rate_after(record, advise(record)) < record.run.trainer["learning_rate"]
    page = open_page(folder.report)
    assert page.inner_text("#collapse") in said
    captions = page.locator("#part-history figcaption").all_inner_texts()
    assert (len(captions), captions[0].split()) == (6, ["define", "(collapsed)", "0%"])


def test_a_run_that_breaks_as_many_rows_as_it_fixes_is_not_told_to_take_larger_steps(finished, tmp_path):
    answers = [(tool, call(tool, "xy"[n < 8]), call(tool, "xy"[2 <= n < 10])) for tool in TOOLS for n in range(16)]
    lines = [{"step": n, "full_match_rate": 0.5, "reward": 1, "signal_rate": 0.6} for n in range(1, 31)]
    record = Record(scripted_run(finished(), tmp_path, answers, metrics=lines))
    advice = advise(record)
    assert "fixed 12 test rows and broke 12" in advice.cause
    assert rate_after(record, advice) == record.run.trainer["learning_rate"]


@pytest.mark.parametrize(("train_rows", "by_heart"), [(20, True), (400, False)])
def test_only_rows_that_came_again_can_have_been_learned_by_heart(finished, tmp_path, train_rows, by_heart):
    answers = [(tool, *[call(tool, "xy"[n < 8])] * 2) for tool in TOOLS for n in range(16)]
    lines = [{"step": n, "full_match_rate": n / 30, "reward": 1, "signal_rate": 0.6} for n in range(1, 31)]
    advice = advise(Record(scripted_run(finished(), tmp_path, answers, train_rows=train_rows, metrics=lines)))
    assert ("by heart" in advice.cause) is by_heart
