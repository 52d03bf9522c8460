import json

import pytest

from grpo_recipes import InputError, compose
from grpo_recipes.rewards.tool_call import judge
from tests.support.runs import write_jsonl

TOOL = {
    "name": "f",
    "description": "Grüße",
    "parameters": {"type": {"type": "str, optional"}, "xs": {"type": "List[Union[int, float]]"}},
}
ROW = {"query": "Café?", "tools": json.dumps([TOOL]), "answers": json.dumps([{"name": "f", "arguments": {"xs": [1]}}])}


def load(path, *overrides):
    return compose(f"dataset.path={path}", *overrides).load_examples()


@pytest.mark.parametrize(
    ("file", "overrides", "kept"),
    [
        ("first_1200.jsonl", ["dataset.single_call=true"], 576),
        ("first_1200.jsonl", [], 1200),
        ("multi_call_500.json", [], 500),
    ],
)
def test_the_real_rows_load_and_their_answers_are_correct(shared_data, file, overrides, kept):
    examples = load(shared_data / "xlam" / file, *overrides).examples
    assert len(examples) == kept
    assert all(judge(f"<tool_call>{json.dumps(row.answer)}</tool_call>", row).correct for row in examples)


def test_python_types_become_json_schema(tmp_path):
    (example,) = load(write_jsonl(tmp_path / "a.jsonl", [ROW])).examples
    assert example.tools[0]["parameters"] == {
        "type": "object",
        "properties": {"type": {"type": "string"}, "xs": {"type": "array", "items": {"type": "number"}}},
        "required": ["xs"],
    }


def test_ids_are_the_rows_own_or_their_numbers(tmp_path):
    rows = [ROW | {"id": 7.0}, ROW, ROW | {"uuid": "u"}, ROW | {"id": 7}]
    collection = load(write_jsonl(tmp_path / "a.jsonl", rows), "dataset.max_bad_share=0.5")
    assert [row.id for row in collection.examples] == ["7", "1", "u"]
    assert collection.dropped_by_reason() == {"repeated id": 1}


def test_the_hub_gives_the_same_examples_as_a_file(tmp_path, monkeypatch):
    monkeypatch.setattr("datasets.config.HF_DATASETS_CACHE", tmp_path / "cache")
    (tmp_path / "repo").mkdir()
    file = write_jsonl(tmp_path / "repo/train.jsonl", [ROW])
    assert compose(f"dataset.hub_id={file.parent}").load_examples() == load(file)


def test_broken_rows_are_reported_with_their_line(tmp_path):
    file = write_jsonl(tmp_path / "a.jsonl", [*[ROW | {"query": str(n)} for n in range(60)], ROW | {"tools": "[{"}])
    file.write_text(file.read_text() + "{oops\n")
    details = [row.detail for row in load(file).dropped]
    assert "line 61: `tools` is not valid JSON" in details[0]
    assert "line 62: not valid JSON" in details[1]


def test_unusable_files_are_refused(tmp_path):
    with pytest.raises(InputError, match="no such file"):
        load(tmp_path / "missing.jsonl")
    with pytest.raises(InputError, match="lacks query"):
        load(write_jsonl(tmp_path / "other.jsonl", [{"text": "a"}]))
