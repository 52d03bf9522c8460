"""What becomes of gold calls that break their schema, and of their nulls."""

from pathlib import Path

import datasets
import pytest

from grpo_recipes import InputError
from grpo_recipes.data import file
from grpo_recipes.data.collecting import collect
from tests.support import runs

PROPERTIES = {
    "city": {"type": "string"},
    "days": {"type": "integer", "maximum": 7},
    "unit": {"enum": ["celsius", "kelvin"]},
    "stops": {"type": "array", "items": {"$ref": "#/$defs/Stop"}},
    "note": {"anyOf": [{"type": "string"}, {"type": "null"}]},
    "labels": {"type": "object"},
    "zip": {"type": "string", "pattern": "^[0-9]{5}$"},
    "time": {"type": "string", "format": "time"},
    "country": {"type": "string", "maxLength": 2},
}
STOP = {"type": "object", "properties": {"at": {"type": "string"}, "until": {"type": ["string", "null"]}}}
SCHEMA = {"type": "object", "properties": PROPERTIES, "required": ["city"], "$defs": {"Stop": STOP}}


def rows(*arguments, schema=SCHEMA):
    tools = [{"name": "f", "parameters": schema}]
    return [{"query": "?", "tools": tools, "answers": [{"name": "f", "arguments": each}]} for each in arguments]


def load(path):
    return collect(file.load(str(path)), "grpo_recipes.data.file.load")


@pytest.mark.parametrize(
    ("arguments", "fault"),
    [
        ({"city": "Kyiv", "town": "Kyiv"}, "has `town`, which the tool does not declare"),
        ({"days": 1}, "lacks the required `city`"),
        ({"city": "Kyiv", "days": "three"}, "has 'three' for `days`, which is declared as integer"),
        ({"city": "Kyiv", "days": 30}, "outside its declared range"),
        ({"city": "Kyiv", "unit": "rankine"}, "not one of its listed values"),
        ({"city": "Kyiv", "stops": [{"in": "Lviv"}]}, "has `stops[0].in`"),
        ({"city": "Kyiv", "zip": "1001"}, "has '1001' for `zip`, which lacks its declared pattern"),
        ({"city": "Kyiv", "country": "Ukraine"}, "has 'Ukraine' for `country`"),
    ],
)
def test_a_gold_call_that_stands_for_no_valid_call_is_a_bad_row(tmp_path, arguments, fault):
    mendable = {"city": 1, "days": "3", "unit": "Kelvin", "labels": {"any": 1}}
    mendable |= {"zip": "01001", "time": "10:00", "country": "UA"}
    found = load(runs.write_jsonl(tmp_path / "a.jsonl", rows(mendable, arguments)))
    assert [row.id for row in found.examples] == ["0"]
    assert fault in found.dropped[0].detail


def test_many_such_rows_refuse_the_dataset():
    path = Path(__file__).parent / "cases/call-gold-breaks-schema.jsonl"
    with pytest.raises(InputError, match="town"):
        runs.compose("dataset=file", f"dataset.path={path}").load_examples()


@pytest.mark.parametrize(
    ("schema", "arguments"),
    [
        (SCHEMA | {"additionalProperties": True}, {"city": "Kyiv", "town": "Kyiv"}),
        ({"type": "object", "properties": {}}, {"town": "Kyiv"}),
        ({"latitude": {"type": "int"}, "zoom": {"type": "int"}}, {"latitude": 40.7}),
    ],
)
def test_a_schema_that_is_open_or_only_inferred_costs_no_row(tmp_path, schema, arguments):
    assert load(runs.write_jsonl(tmp_path / "a.jsonl", rows(arguments, schema=schema))).dropped == []


def test_parquet_keeps_the_nulls_that_the_tool_declares_and_no_others(tmp_path):
    gold = [
        {"city": "Kyiv", "note": None, "stops": [{"until": None}], "labels": {"a": 1}},
        {"city": "Lviv", "note": "Cold", "days": 2, "stops": [{"at": "Rivne", "until": "May"}], "labels": {"b": 1}},
    ]
    datasets.Dataset.from_list(rows(*gold)).to_parquet(tmp_path / "a.parquet")
    assert [row.answer[0]["arguments"] for row in load(tmp_path / "a.parquet").examples] == gold


def test_parquet_keeps_a_default_of_null(tmp_path):
    schema = {"type": "object", "properties": {"note": PROPERTIES["note"] | {"default": None}}}
    datasets.Dataset.from_list(rows({"note": "Cold"}, schema=schema)).to_parquet(tmp_path / "a.parquet")
    assert load(tmp_path / "a.parquet").examples[0].tools[0]["parameters"] == schema
