"""Rows that are checked only: which they are, and that nothing teaches them."""

import json
from collections import Counter

import pytest

from grpo_recipes import InputError
from grpo_recipes.chat.forms import calls_in
from grpo_recipes.data.demonstrations import may_be_shown
from grpo_recipes.data.prepare import prepare_data
from tests.support import runs

SIX_TOOLS = ("dataset=builtin", "dataset.tools=6", "dataset.rows=200")


def prepared(*overrides):
    run = runs.compose(*overrides)
    data = prepare_data(run, run.load_examples(), None, set(), for_training=True)
    return data, [row.example for row in data.splits["train"] if may_be_shown(row.example, run)]


def test_the_demonstrations_are_spread_evenly_over_the_tools_and_move_no_row():
    usual, _ = prepared(*SIX_TOOLS)
    data, shown = prepared(*SIX_TOOLS, "dataset.demonstrations=13")
    assert sorted(Counter(row.answer[0]["name"] for row in shown).values()) == [2, 2, 2, 2, 2, 3]
    assert data.splits["test"] == usual.splits["test"]
    for row, before in zip(data.splits["train"], usual.splits["train"], strict=True):
        assert (row.prompt, row.example.answer) == (before.prompt, before.example.answer)
    assert data.fingerprint != usual.fingerprint


def test_fewer_demonstrations_are_among_more_and_only_the_split_seed_changes_them():
    def ids(*overrides):
        return {row.id for row in prepared(*SIX_TOOLS, *overrides)[1]}

    six = ids("dataset.demonstrations=6")
    assert six < ids("dataset.demonstrations=12", "seed=1")
    assert six != ids("dataset.demonstrations=6", "dataset.split_seed=1")
    assert not ids("dataset.demonstrations=0")


def test_each_kind_of_episode_keeps_a_demonstration_and_the_other_rows_lose_theirs():
    data, shown = prepared("dataset=orders", "dataset.rows=100", "dataset.demonstrations=4")
    kinds = {tuple(call["name"] for turn in row.demonstration for call in calls_in(turn)) for row in shown}
    assert len(kinds) == 4
    assert [row.example for row in data.splits["train"] if row.example.demonstration] == shown


def test_a_mix_is_spread_over_its_datasets():
    mix = ("dataset=mix", "dataset.parts.a=generated", "dataset.parts.b=generated", "dataset.parts.b.task=schema")
    _, shown = prepared(*mix, "dataset.parts.b.rows=60", "dataset.demonstrations=6")
    assert Counter(row.id[0] for row in shown) == {"a": 3, "b": 3}
    with pytest.raises(InputError, match=r"set dataset\.demonstrations"):
        prepared(*mix, "dataset.parts.b.demonstrations=2")


@pytest.mark.parametrize("kind", ["decline", "distractors", "reorder", "mask_names"])
def test_the_copy_of_a_checked_row_is_checked_only(kind):
    data, shown = prepared(*SIX_TOOLS, "dataset.demonstrations=3", f"augment.{kind}=1")
    assert sum(row.example.id.endswith(kind) for row in data.splits["train"]) > 50
    assert len({row.id.partition("+")[0] for row in shown}) == 3


def test_a_file_marks_rows_as_people_write_it(tmp_path):
    marks = ["TRUE", " yes", "1", "1.0", "False", "no", "0", "", "perhaps"]
    lines = [f"What is {number} + 1?,{number + 1},{mark}" for number, mark in enumerate(marks)]
    path = tmp_path / "rows.csv"
    path.write_text("\n".join(["question,answer,Checked Only", *lines]))
    found = runs.compose("dataset=file", f"dataset.path={path}", "reward=math", "dataset.max_bad_share=0.2")
    found = found.load_examples()
    assert [row.checked_only for row in found.examples] == [True] * 4 + [False] * 4
    assert "`checked_only` is 'perhaps'; write true or false" in found.dropped[0].detail


def test_a_marked_row_is_never_drawn_as_a_demonstration(tmp_path):
    rows = [{"question": f"What is {n} + 1?", "answer": n + 1, "hidden": n >= 10} for n in range(60)]
    path = runs.write_jsonl(tmp_path / "rows.jsonl", [row | {"demonstration": "I add them."} for row in rows])
    file = ("dataset=file", f"dataset.path={path}", "dataset.columns.checked_only=hidden", "reward=math", "eval.size=0")
    for more in ((), ("dataset.demonstrations=20",)):
        data, shown = prepared(*file, *more)
        assert sorted(int(row.id) for row in shown) == list(range(10))
        assert sum(bool(row.example.demonstration) for row in data.splits["train"]) == 10


@pytest.mark.slow
def test_a_run_stores_the_marks_and_teaches_only_the_rest(finished, tiny_model, toy, cli):
    from transformers import AutoTokenizer

    from grpo_recipes import Run
    from grpo_recipes.training.gold import GoldAnswers

    few = ("method=sft", "sft.max_steps=2", "dataset.demonstrations=1")
    assert "1 of" in next(line for line in cli("check", *toy, *few).splitlines() if "are checked only" in line)
    folder = finished(*few)
    stored = [json.loads(line) for line in folder.split("train").read_text().splitlines()]
    (shown,) = [number for number, row in enumerate(stored) if not row.get("checked_only")]
    gold = GoldAnswers(Run.from_folder(folder), folder.read_split("train"), AutoTokenizer.from_pretrained(tiny_model))
    assert gold.usable == [shown]
    assert [number for number in range(len(stored)) if gold.row(number).learned_tokens] == [shown]
    assert len(folder.sft.read()) == 2
