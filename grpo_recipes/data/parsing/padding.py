"""Tells a real null from one that a table put in. Arrow gives each object the keys of all others in its column."""

from collections.abc import Iterable, Sequence
from typing import Any

from grpo_recipes.core.messages import FunctionCall, ToolSchema
from grpo_recipes.core.tool_schema import Fields, Schema
from grpo_recipes.data.files.row import WithoutNulls, nulls_taken_from
from grpo_recipes.data.parsing.values import WrittenArguments
from grpo_recipes.rewards.tool_call.expected import schema_for


def unpad_calls(calls: Iterable[FunctionCall], tools: Sequence[ToolSchema], stored_as_text: bool) -> None:
    """A null goes if its tool has no such parameter, and in a cell of objects also if an optional one forbids it.

    Arrow's rows come without their nulls, and get back those that the tool asks for.
    """
    for call in calls:
        arguments = call["arguments"]
        may_be_padded = isinstance(arguments, WithoutNulls) or "None" in repr(arguments)
        if may_be_padded and not isinstance(arguments, WrittenArguments):
            call["arguments"] = _unpadded(arguments, schema_for(call["name"], arguments, tools), stored_as_text)


def unpad_schema(schema: Any) -> Any:
    if isinstance(schema, list):
        return [unpad_schema(item) for item in schema]
    if not isinstance(schema, dict):
        return schema
    kept = {}
    for key, value in schema.items():
        if key in ("default", "const"):
            kept[key] = value
        elif value is not None:
            kept[key] = unpad_schema(value)
    if "default" in nulls_taken_from(schema) and Schema.of(kept).declares_null:
        kept["default"] = None
    return kept


def _unpadded(value: Any, schema: Schema, stored_as_text: bool) -> Any:
    if isinstance(value, list):
        items = schema.items()
        return [_unpadded(item, items, stored_as_text) for item in value]
    if not isinstance(value, dict):
        return value
    fields = schema.fields(value)
    nulls = {key for key, item in value.items() if item is None}
    padding = set() if fields.lists_no_keys else nulls - fields.declared.keys()
    if padding or not stored_as_text:
        padding |= {key for key in nulls if key not in fields.required and not fields[key].takes_type_of(None)}
    kept = {key: _unpadded(item, fields[key], stored_as_text) for key, item in value.items() if key not in padding}
    return kept | {key: None for key in nulls_taken_from(value) if _asks_for_null(fields, key)}


def _asks_for_null(fields: Fields, key: str) -> bool:
    own = fields[key]
    return key in fields.declared and (own.declares_null or (key in fields.required and not own.types))
