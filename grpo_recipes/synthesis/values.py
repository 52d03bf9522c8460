"""Finds a call's values in requests and results."""

import re
import unicodedata
from collections.abc import Iterator, Sequence
from typing import Any

from grpo_recipes.core.messages import FunctionCall, ToolSchema
from grpo_recipes.core.tool_schema import Schema
from grpo_recipes.rewards.tool_call.expected import schema_for

Value = str | int | float
# Digits within a code, such as A17, are no number.
_NUMBER = re.compile(r"(?<![a-z\d.])\d+(?:\.\d+)?")
_THOUSANDS = re.compile(r"(?<=\d),(?=\d{3}\b)")


def values_of(call: FunctionCall, tools: Sequence[ToolSchema]) -> list[Value]:
    """Those that must be copied from somewhere. A flag, a default and a listed option can be put in other words."""
    return list(_values(call["arguments"], schema_for(call["name"], call["arguments"], tools)))


def _values(value: Any, schema: Schema) -> Iterator[Value]:
    if schema.has_default and value == schema.default:
        return
    if isinstance(value, dict):
        fields = schema.fields(value)
        for key, item in value.items():
            yield from _values(item, fields[key])
    elif isinstance(value, list):
        for item in value:
            yield from _values(item, schema.items())
    elif not (isinstance(value, bool) or value in (None, "") or schema.options):
        yield value


def is_in(value: Value, text: str) -> bool:
    """As a whole word or number, so 4 is not in 418. A sign may be put in words."""
    text = _plain(text)
    if isinstance(value, str):
        return bool(re.search(rf"(?<![a-z\d]){re.escape(_plain(value))}(?![a-z\d])", text))
    numbers = _NUMBER.findall(f"{text} {_THOUSANDS.sub('', text)}")
    return str(abs(value)) in numbers or abs(value) in map(float, numbers)


def missing_from(text: str, call: FunctionCall, tools: Sequence[ToolSchema]) -> list[Value]:
    return [value for value in values_of(call, tools) if not is_in(value, text)]


def _plain(text: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", text).casefold().split())
