"""Rows whose answer is a structure: one that a schema allows, or fields that are read from a text."""

import functools
import json
from typing import Any

from grpo_recipes.data.formats.values import BadRow, check_storable, first_of, is_blank, parsed
from grpo_recipes.data.tasks.parts import REQUESTS, Parts, required_text
from grpo_recipes.rewards.bounded.pool import Exhausted, call
from grpo_recipes.rewards.schema import kind_and_text

SCHEMA_COLUMNS = ("schema", "json_schema", "xsd")
_INSPECT_SECONDS = 10


def read_schema(values: dict[str, Any]) -> Parts:
    if not (column := first_of(values, *SCHEMA_COLUMNS)):
        raise BadRow("has no `schema`")
    cell = values[column]
    is_xsd = isinstance(cell, str) and cell.lstrip().startswith("<")
    answer: dict[str, Any] = {"xsd": cell.strip()} if is_xsd else {"json_schema": parsed(cell, f"`{column}`")}
    check_storable(answer)
    found = _inspect(*kind_and_text(answer))
    if "error" in found:
        raise BadRow(f"its schema cannot be used: {found['error']}", "unusable schema")
    if given := first_of(values, "example", "answer"):
        answer["example"] = values[given] if isinstance(values[given], str) else json.dumps(values[given])
    return Parts(
        required_text(values, *REQUESTS),
        answer,
        f"Reply with {'XML' if is_xsd else 'JSON'} that is valid against this schema:",
        answer["xsd"] if is_xsd else json.dumps(answer["json_schema"], ensure_ascii=False),
        found["empty"] and "An empty value passes the schema, so saying nothing earns the full reward",
    )


def read_fields(values: dict[str, Any], columns: list[str] | None) -> Parts:
    if missing := [name for name in columns or () if name not in values]:
        raise BadRow(f"lacks the column {missing[0]} of dataset.fields")
    if columns:
        fields: object = {name: None if is_blank(values[name]) else values[name] for name in columns}
    else:
        fields = parsed(values.get(first_of(values, "fields", "answer") or ""), "`fields`")
    if not (isinstance(fields, dict) and fields):
        raise BadRow("needs `fields` that are an object. If each field has a column, list them in dataset.fields")
    request = required_text(values, "text", *REQUESTS)
    instruction = (
        "Extract these fields from the text, and reply with one JSON object. Use null for one that is missing."
    )
    return Parts(request, {"fields": fields}, instruction, f"Fields: {', '.join(_names(fields))}")


def _names(fields: dict[str, Any]) -> list[str]:
    nested = {name: value[0] if isinstance(value, list) and value else value for name, value in fields.items()}
    return [
        f"{name} ({', '.join(_names(value))})" if isinstance(value, dict) else name for name, value in nested.items()
    ]


@functools.lru_cache(maxsize=1024)
def _inspect(kind: str, schema: str) -> dict[str, Any]:
    try:
        return call("schemas", "inspect", kind, schema, seconds=_INSPECT_SECONDS)
    except Exhausted:
        return {"error": "it takes too long to read, or refers to itself without end"}
