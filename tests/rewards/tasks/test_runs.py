import json
import re
import threading
import time

import pytest
from hypothesis import given
from hypothesis import strategies as st

from grpo_recipes import Example
from grpo_recipes.rewards.scorer import Scorer, Term
from tests.support import runs, tasks
from tests.support.sandbox import ROOT

SMALL = ("eval.size=2", "batch.prompts_per_step=6", "trainer.max_steps=2", "trainer.max_completion_length=3")


@pytest.fixture
def speaker(tmp_path, sandbox_kinds):
    return [
        f"model.id={tasks.write_speaker(tmp_path / 'model')}",
        f"output_dir={tmp_path}/run",
        "check.ignore=[rewards]",
    ]


@pytest.mark.parametrize("name", tasks.ANSWERS)
def test_each_task_trains(speaker, tmp_path, name):
    data = f"dataset.path={tasks.write_rows(tmp_path, name)}"
    folder = runs.train(f"experiment={name}", data, *speaker, *SMALL, "trainer.num_generations=16")
    steps = folder.read_metrics()
    assert any(step["grad_norm"] and step["full_match_rate"] for step in steps)
    assert all(step[f"rewards/{name}_reward/mean"] == step["reward"] for step in steps)
    assert "held-out rows" in folder.report.read_text()


def test_a_mix_scores_each_row_with_its_own_rewards(speaker, cli, tmp_path):
    mix = ["dataset=mix", "dataset.parts.calls=builtin", "dataset.parts.calls.train_size=4"]
    for name in ("sql", "math"):
        mix += [f"dataset.parts.{name}=file", f"dataset.parts.{name}.path={tasks.write_rows(tmp_path, name)}"]
    lines = [{"id": "math/1", "completion": "#### 1"}, {"id": "sql/1", "completion": "SELECT 1 + age FROM pet"}]
    rewards = ["reward=[tool_call,sql,math]", "reward.terms.math_reward.weight=2"]
    scored = cli("score", f"completions={runs.write_jsonl(tmp_path / 'said.jsonl', lines)}", *mix, *rewards)
    math, sql = map(json.loads, scored.splitlines())
    assert (math["reward"], math["correct"], sql["reward"], sql["correct"]) == (2, True, 1, True)
    assert [name for name, value in sql["rewards"].items() if value is not None] == ["sql_reward"]
    assert "No reward applies to 8 of 20" in cli("check", speaker[0], *mix, "reward=[tool_call,sql]", status=2)
    (step,) = runs.train(
        *mix, *rewards, *speaker, *SMALL, "batch.prompts_per_step=18", "trainer.max_steps=1"
    ).read_metrics()
    assert all(step[f"rewards/{name}_reward/mean"] is not None for name in ("sql", "math", "format"))


def test_slow_rewards_run_side_by_side_and_once_for_equal_completions():
    seen, both = [], threading.Barrier(2, timeout=20)

    def slow(completion, example):
        seen.append(completion)
        both.wait()
        return len(completion)

    scores = Scorer([Term("slow", slow, 1, slow=True)], None, 2).score_all(["a", "bb", "a"], [Example("0", [])] * 3)
    assert [score.total for score in scores] == [1, 2, 1]
    assert sorted(seen) == ["a", "bb"]


@pytest.fixture(scope="module")
def every_task(tmp_path_factory, sandbox_kinds):
    folder = tmp_path_factory.mktemp("tasks")
    for name in tasks.ANSWERS:
        tasks.write_rows(folder, name, count=1)
    rows = [json.loads((folder / f"{name}.jsonl").read_text()) for name in tasks.ANSWERS]
    data = runs.write_jsonl(folder / "all.jsonl", rows)
    run = runs.compose("dataset=file", f"dataset.path={data}", f"reward=[{','.join(tasks.ANSWERS)}]")
    return run.build_scorer(), run.load_examples().examples


PIECES = [
    "```",
    "```sql\n",
    "\\boxed{",
    "}",
    "{",
    "[",
    '"',
    "####",
    "SELECT ",
    "<a>",
    "</think>",
    "\n",
    "\ud800",
    "9",
    "/*",
]


@given(st.lists(st.sampled_from(PIECES) | st.text(max_size=4), max_size=12).map("".join))
def test_no_text_makes_a_reward_raise(every_task, completion):
    scorer, examples = every_task
    assert all(0 <= score.total <= 1 for score in scorer.score_all([completion] * 5, examples))


def test_no_repetition_makes_a_reward_hang(every_task):
    scorer, examples = every_task
    started = time.monotonic()
    for piece in [*PIECES, " ", '{"n":', "####1 "]:
        assert not any(score.verdict.correct for score in scorer.score_all([piece * 200_000] * 5, examples))
    assert time.monotonic() - started < 120, "a search that is quadratic would take hours"


@pytest.mark.slow
def test_the_docs_own_task_runs_as_typed(tiny_model, tmp_path, monkeypatch, cli):
    section = (ROOT / "docs/extending.md").read_text().partition("\n## A dataset and a reward")[2].split("\n## ")[0]
    *files, command = re.findall(r"```\w+\n(.*?)```", section, re.DOTALL)
    assert sum(len(text.splitlines()) for text in (*files, command)) < 30
    monkeypatch.chdir(tmp_path)
    for text in files:
        path = tmp_path / text.splitlines()[0].removeprefix("# ")
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
    assert "held-out rows" in cli(*command.split()[1:], f"model.id={tiny_model}", *SMALL, "check.ignore=[rewards]")
