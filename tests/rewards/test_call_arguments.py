"""A call is right if it means to its tool what the gold call means."""

import json
from typing import Literal

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import BaseModel

from grpo_recipes import Example
from grpo_recipes.chat.calls import parse_reply
from grpo_recipes.chat.families import FAMILIES, write_calls
from grpo_recipes.data import xlam
from grpo_recipes.rewards.tool_call import judge, partial_credit


class Cat(BaseModel):
    kind: Literal["cat"]
    legs: int = 4


class Bird(BaseModel):
    kind: Literal["bird"]
    legs: int = 2


class Rule(BaseModel):
    negate: bool = False
    rules: list["Rule"] = []


class Arguments(BaseModel):
    city: str = "Oslo"
    days: int = 1
    unit: Literal["celsius", "kelvin"] = "celsius"
    pet: Cat | Bird | None = None
    rule: Rule | None = None
    tags: list[str] = []
    either: int | str = 0
    amount: float = 0
    note: str | None = None


SCHEMA = Arguments.model_json_schema()


def calls(*arguments):
    return [{"name": "f", "arguments": each} for each in arguments]


def row(schema, *gold):
    return Example("0", [], [{"name": "f", "parameters": schema}], calls(*gold))


def is_right(made, gold, schema=SCHEMA, syntax="hermes"):
    return judge(write_calls(calls(made), syntax), row(schema, gold), syntax, strict=True).correct


def one(spec, **rest):
    return {"type": "object", "properties": {"a": spec}, **rest}


@pytest.mark.parametrize("syntax", ["hermes", "qwen3_coder", "glm47", "gemma4", "pythonic"])
@pytest.mark.parametrize(
    ("first", "second", "same"),
    [
        ({}, {"days": 1, "unit": "celsius", "tags": [], "pet": None}, True),
        ({"pet": {"kind": "bird"}}, {"pet": {"kind": "bird", "legs": 2}}, True),
        ({"rule": {"rules": [{"rules": [{}]}]}}, {"rule": {"rules": [{"rules": [{"negate": False}]}]}}, True),
        ({"city": "Zu\u0308rich"}, {"city": "Z\u00fcrich"}, True),
        ({}, {"days": 2}, False),
        ({}, {"note": "none"}, False),
        ({"pet": {"kind": "bird"}}, {"pet": {"kind": "bird", "legs": 4}}, False),
        ({"city": "1.0"}, {"city": "1.00"}, False),
        ({"amount": 481200937715302649}, {"amount": 481200937715302648}, False),
        ({}, {"other": None}, False),
    ],
)
def test_a_default_may_be_given_or_left_out(first, second, same, syntax):
    assert is_right(first, second, syntax=syntax) == same
    assert is_right(second, first, syntax=syntax) == same
    assert (partial_credit(write_calls(calls(first), syntax), row(SCHEMA, second), syntax) == 1) == same


@pytest.mark.parametrize(
    ("schema", "gold", "made", "right"),
    [
        (one({"type": "integer", "default": "1"}), {"a": 1}, {}, True),
        (one({"type": "integer", "default": "1"}), {}, {"a": "1"}, False),
        (one({"type": "integer", "default": 1}), {}, {"a": True}, False),
        (one(one({"default": 1}) | {"default": {"a": 1}}), {"a": {}}, {"a": {"a": 1}}, True),
        (one(one({"default": 1}) | {"default": {"a": 2}}), {"a": {}}, {}, False),
        (one({"$ref": "#", "default": {"a": {"a": {}}}}), {"a": {}}, {"a": {"a": {}}}, False),
        (one({"default": 1}, required=["a"]), {"a": 1}, {}, False),
        (one({"default": 1}, required=["a"]), {}, {"a": 1}, True),
        (one({"type": ["string", "null"]}), {"a": None}, {}, False),
        (one({"type": "string"}), {"a": None}, {}, True),
        (one({"type": "integer"}), {"a": "3"}, {"a": 3}, True),
        (one({"type": "integer"}), {"a": 3}, {"a": "3"}, False),
        (one({"type": "boolean"}), {"a": "True"}, {"a": True}, True),
        (one({"type": "string"}), {"a": 94110}, {"a": "94110"}, True),
        (one({"enum": ["celsius"]}), {"a": "Celsius"}, {"a": "celsius"}, True),
        (one({"enum": ["celsius"]}), {"a": "celsius"}, {"a": "Celsius"}, False),
        (one({"type": "array", "items": {"type": "integer"}}), {"a": '["1", 2]'}, {"a": [1, 2]}, True),
        (one({"type": "array", "items": {"type": "string"}}), {"a": "x"}, {"a": ["x"]}, True),
    ],
)
def test_the_schema_says_what_the_gold_call_means(schema, gold, made, right):
    assert is_right(made, gold, schema) == right


def test_several_calls_pair_up_whichever_of_them_give_defaults():
    example = row(SCHEMA, {"days": 1}, {"days": 2}, {"city": "Rome"})
    right = calls({"city": "Rome", "days": 1}, {}, {"days": 2, "city": "Oslo"})
    assert judge(write_calls(right, "hermes"), example).correct
    assert not judge(write_calls(calls({}, {"days": 1}, {"city": "Rome"}), "hermes"), example).correct


DEFINITIONS = {"N": {"type": "integer", "$anchor": "n"}, "Alias": {"$ref": "#/$defs/N"}, "a/b": {"type": "integer"}}


@pytest.mark.parametrize("syntax", ["qwen3_coder", "glm45"])
@pytest.mark.parametrize(
    "spec",
    [
        {"$ref": "#/$defs/Alias"},
        {"$ref": "#n"},
        {"$ref": "#/$defs/a~1b"},
        {"allOf": [{"$ref": "#/$defs/N"}]},
        {"anyOf": [{"$ref": "#/$defs/N"}, {"type": "null"}]},
        {"enum": [3, 7]},
    ],
)
def test_a_value_without_quotes_gets_the_type_behind_a_reference(spec, syntax):
    tools = row(one(spec, **{"$defs": DEFINITIONS})).tools
    assert parse_reply(write_calls(calls({"a": 7}), syntax), syntax, tools).calls[0].arguments == {"a": 7}


MULTIPLYING = {str(n): {"anyOf": [{"$ref": f"#/$defs/{n + 1}"}] * 9} for n in range(40)}
ODD_SCHEMAS = [
    one({"$ref": "#/properties/a"}),
    one({"$ref": "#/$defs/0"}, **{"$defs": MULTIPLYING}),
    one({"$ref": "other.json#/N"}),
    one({"$ref": "#/nowhere"}),
    one({"$ref": 5, "anyOf": 5, "type": [[]], "enum": 5, "items": 5, "properties": 5}, required=True),
    one({"type": ["string", "integer", "null"]}),
    one({"type": "integer"}),
    one(True),
    None,
]


@pytest.mark.parametrize("syntax", FAMILIES)
@pytest.mark.parametrize("schema", ODD_SCHEMAS)
def test_the_gold_call_is_right_whatever_its_schema(schema, syntax):
    for value in (7, "7", 40.5, True, None, "x", [1, {"b": None}]):
        assert is_right({"a": value}, {"a": value}, schema, syntax), value
        assert not is_right({"a": 8}, {"a": value}, schema, syntax), value


@pytest.mark.parametrize(
    ("text", "arguments"),
    [
        ("[f(a=1_000, b=(1, -2), c=.5,),]", {"a": 1000, "b": [1, -2], "c": 0.5}),
        ("[f(a='''x\n'y''', b='\\x41' \"B\")]", {"a": "x\n'y", "b": "AB"}),
        ("[f(from=true, max-count=null, größe='g(a=true)')]", {"from": True, "max-count": None, "größe": "g(a=true)"}),
        ("[f(a=1, a=2)]", None),
        ("[f(1)]", None),
        ("[f(a=g())]", None),
        ("[f(a={1})]", None),
        ("[f(**{'a': 1})]", None),
        ("[f(a=1)][0]", None),
        ("[f(a=" + "-" * 20000 + "1)]", None),
    ],
    ids=lambda value: str(value)[:30],
)
def test_pythonic_calls_are_python(text, arguments):
    reply = parse_reply(text, "pythonic")
    assert (reply.calls[0].arguments if reply.delivered else None) == arguments


KEYS = st.sampled_from(["a", "max-count", "front brake", "filter[kind]", "10:30", "Paris, France", "$top", "None"])
SCALARS = st.none() | st.booleans() | st.integers() | st.text("a:,{}[]\"'\\ \n😀None", max_size=6)
VALUES = st.recursive(SCALARS, lambda inner: st.lists(inner, max_size=3) | st.dictionaries(KEYS, inner), max_leaves=6)


@given(VALUES, st.sampled_from(["gemma4", "functiongemma", "pythonic"]), st.booleans())
def test_any_value_is_read_as_it_was_written(value, syntax, respelled):
    reply = parse_reply(write_calls(calls({"a": value}), syntax, respelled), syntax)
    assert reply.calls[0].arguments == {"a": value}


@pytest.mark.parametrize("reply", ["4", "1000", "-3.5", "B", "是", "[2, 3, 5]", "$5"])
def test_a_short_answer_is_a_reply_where_no_call_is_right(reply):
    assert judge(reply, row(SCHEMA)).correct


@pytest.mark.parametrize("reply", ["1 " * 30, "1" * 60, "aaaaaa", '{"a": 1}', "___", "f(1)"])
def test_a_loop_or_a_call_is_no_reply(reply):
    assert not judge(reply, row(SCHEMA)).correct


@pytest.mark.parametrize(("file", "affected"), [("first_1200.jsonl", 84), ("multi_call_500.json", 37)])
def test_real_xlam_calls_are_right_without_their_defaults(shared_data, file, affected):
    def shortened(call, tools):
        schema = next(tool["parameters"] for tool in tools if tool["name"] == call["name"])
        optional = {key: spec for key, spec in schema["properties"].items() if key not in schema.get("required", ())}
        defaults = [(key, spec["default"]) for key, spec in optional.items() if "default" in spec]
        return call | {"arguments": dict(pair for pair in call["arguments"].items() if pair not in defaults)}

    rows = [row for row in xlam.load(path=str(shared_data / "xlam" / file), single_call=False) if type(row) is Example]
    replies = [[shortened(call, row.tools) for call in row.answer] for row in rows]
    changed = [(reply, row) for reply, row in zip(replies, rows, strict=True) if reply != row.answer]
    assert len(changed) == affected
    assert [row.id for reply, row in changed if not judge(json.dumps(reply[::-1]), row).correct] == []
