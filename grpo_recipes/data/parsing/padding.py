"""Takes out the nulls that a table put in. Arrow and pandas give each object the keys of all others in its column."""

from collections.abc import Iterable, Sequence
from typing import Any

from grpo_recipes.core.messages import FunctionCall, ToolSchema
from grpo_recipes.data.parsing.values import WrittenArguments


def unpad_calls(calls: Iterable[FunctionCall], tools: Sequence[ToolSchema], stored_as_text: bool) -> None:
    """A null goes if its tool has no such parameter, and in a cell of objects also if an optional one forbids it."""
    for call in calls:
        arguments = call["arguments"]
        if "None" in repr(arguments) and not isinstance(arguments, WrittenArguments):
            schema = next((tool["parameters"] for tool in tools if tool["name"] == call["name"]), None)
            call["arguments"] = _unpadded(arguments, schema, stored_as_text)


def unpad_schema(schema: Any) -> Any:
    if isinstance(schema, dict):
        kept = {key: value for key, value in schema.items() if value is not None or key in ("default", "const")}
        return {key: value if key in ("default", "const") else unpad_schema(value) for key, value in kept.items()}
    return [unpad_schema(item) for item in schema] if isinstance(schema, list) else schema


def _unpadded(value: Any, schema: Any, stored_as_text: bool) -> Any:
    if isinstance(value, list) and isinstance(schema, dict):
        return [_unpadded(item, schema.get("items"), stored_as_text) for item in value]
    if not (
        isinstance(value, dict) and isinstance(schema, dict) and isinstance(specs := schema.get("properties"), dict)
    ):
        return value
    nulls = {key for key, item in value.items() if item is None}
    padding = nulls - specs.keys()
    if padding or not stored_as_text:
        optional = specs.keys() - set(map(str, schema.get("required") or ()))
        padding |= {key for key in nulls & optional if _forbids_null(specs[key])}
    return {key: _unpadded(item, specs.get(key), stored_as_text) for key, item in value.items() if key not in padding}


def _forbids_null(spec: Any) -> bool:
    return isinstance(spec, dict) and "null" not in str(spec.get("type", "null")) and not spec.get("nullable")
