"""Derived training rows."""

import copy
import json
from collections import Counter

import pytest

from grpo_recipes import Example
from grpo_recipes.config.schema import Augment
from grpo_recipes.data.augment import KINDS, derive_rows, derived_kind
from grpo_recipes.rewards.shortcuts import gold_completion
from tests.support import runs

EVERY_KIND = Augment(**dict.fromkeys(KINDS, 1))


def names(example):
    return [tool["name"] for tool in example.tools]


@pytest.mark.parametrize(
    "source",
    [
        "dataset=xlam dataset.single_call=false dataset.path={}/xlam/first_1200.jsonl",
        "dataset=bfcl dataset.path={}/bfcl",
        "dataset=file dataset.path={}/sharegpt/glaive_toolcall_en_demo.json",
    ],
    ids=["xlam", "bfcl", "glaive"],
)
def test_every_derived_row_of_real_data_has_the_right_answer(shared_data, source):
    run = runs.compose(*source.format(shared_data).split())
    examples, scorer = run.load_examples().examples[::3], run.build_scorer()
    untouched, by_id = copy.deepcopy(examples), {example.id: example for example in examples}
    derived = list(derive_rows(examples, EVERY_KIND, 0))
    assert examples == untouched
    assert {derived_kind(row) for row in derived} >= {"decline", "distractors", "mask_names"}
    for row in derived:
        kind, original = derived_kind(row), by_id[row.id.rpartition("+")[0]]
        was_right = gold_completion(scorer, original, "tagged")
        expected = scorer.score(was_right, original).verdict.correct or kind == "decline"
        assert scorer.score(gold_completion(scorer, row, "tagged"), row).verdict.correct == expected
        assert {call["name"] for call in row.answer} <= set(names(row)) != set()
        if kind == "decline":
            assert row.answer == []
            assert not {call["name"] for call in original.answer} & set(names(row))
        elif kind == "distractors":
            assert [name for name in names(row) if name in names(original)] == names(original) != names(row)
        elif kind == "reorder":
            assert sorted(names(row)) == sorted(names(original))
            assert row.tools != original.tools
        elif row.answer and all(tool.get("description") for tool in original.tools):
            assert not scorer.score(was_right, row).verdict.correct


def test_masking_renames_a_tool_everywhere_and_only_what_has_a_description():
    properties = {"city": {"type": "string", "description": "Where."}, "unit": {"type": "string"}}
    tool = {
        "name": "get_weather",
        "description": "Weather.",
        "parameters": {"properties": properties, "required": ["city"]},
    }
    call = {"name": "get_weather", "arguments": {"city": "city", "unit": "C"}}
    earlier = {"role": "assistant", "content": "", "tool_calls": [{"type": "function", "function": call}]}
    messages = [
        {"role": "user", "content": "?"},
        earlier,
        {"role": "tool", "content": "3"},
        {"role": "user", "content": "?"},
    ]
    (row,) = derive_rows([Example("1", messages, [tool], [call])], Augment(mask_names=1, decline=1), 0)
    (name,), (key,) = names(row), row.tools[0]["parameters"]["required"]
    assert name.startswith("tool_")
    assert (
        list(row.tools[0]["parameters"]["properties"])
        == [key, "unit"]
        != [
            "city",
            "unit",
        ]
    )
    assert row.answer == [{"name": name, "arguments": {key: "city", "unit": "C"}}]
    assert row.messages[1]["tool_calls"][0]["function"] == row.answer[0]
    named = Example("1", [{"role": "user", "content": "Use get_weather."}], [tool], [call])
    assert not list(derive_rows([named], Augment(mask_names=1), 0))


def test_a_twin_of_the_right_tool_is_never_offered_where_the_answer_is_to_decline():
    def row(number, name, description):
        tool = {"name": name, "description": description}
        return Example(str(number), [{"role": "user", "content": "?"}], [tool], [{"name": name, "arguments": {}}])

    rows = [
        row(1, "get_time", "The time."),
        row(2, "getTime", "Clock"),
        row(3, "now", "the time"),
        row(4, "add", "Sum"),
    ]
    for seed in range(10):
        assert names(next(derive_rows(rows, Augment(decline=1), seed))) == ["add"]


def test_data_shows_them_and_held_out_rows_and_tools_stay_as_they_were(cli, tiny_model):
    settings = [
        "dataset=builtin",
        "dataset.rows=200",
        f"model.id={tiny_model}",
        "eval.size=20",
        "eval.validation_size=10",
    ]
    derived = ["augment.decline=0.5", "augment.distractors=0.25", "augment.reorder=1", "augment.mask_names=0.25"]

    def shown(*arguments):
        return [json.loads(line) for line in cli("data", *settings, *arguments).splitlines() if line.startswith("{")]

    for split in ("test", "validation"):
        assert shown(f"split={split}", *derived) == shown(f"split={split}") != []
    plain, train = shown("split=train"), shown("split=train", *derived)
    assert train[: len(plain)] == plain
    origins, kinds = zip(*(row["id"].split("+") for row in train[len(plain) :]), strict=True)
    assert set(origins) <= {row["id"] for row in plain}
    shares = {kind: count / len(plain) for kind, count in Counter(kinds).items()}
    assert shares == pytest.approx({"decline": 0.5, "distractors": 0.25, "reorder": 1, "mask_names": 0.25}, abs=0.1)
    assert any(row["id"].endswith("+decline") for row in shown(*derived))
    output = cli("check", *settings, *derived, "check.ignore=[rewards]")
    assert "If no tool fits" in output
    assert f"{kinds.count('decline')} by augment.decline" in output
