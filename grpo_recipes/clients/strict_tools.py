"""Tools in the form that OpenAI insists on. Many datasets have names with dots, and arrays without `items`."""

import hashlib
import re
from collections.abc import Sequence
from typing import Any

_LONGEST_NAME = 64
_TYPES = ("string", "integer", "number", "boolean", "array", "object", "null")
_NOT_AT_THE_TOP = ("oneOf", "anyOf", "allOf", "enum", "not")
_SCHEMAS_BY_NAME = ("properties", "patternProperties", "$defs", "definitions")
_LISTS_OF_SCHEMAS = ("oneOf", "anyOf", "allOf", "prefixItems")
_SCHEMAS = ("items", "additionalProperties", "not")


def strict_names(request: dict[str, Any]) -> dict[str, str]:
    """For each name among a request's tools and earlier calls, one that OpenAI takes and that no other has."""
    names = list(dict.fromkeys(function["name"] for function in _functions(request)))
    chosen: dict[str, str] = {}
    for name in names:
        strict = re.sub(r"[^a-zA-Z0-9_-]", "_", name)
        is_taken = strict != name and (strict in names or strict in chosen.values())
        if is_taken or not 0 < len(strict) <= _LONGEST_NAME:
            suffix = hashlib.sha256(name.encode(errors="replace")).hexdigest()[:8]
            strict = f"{strict[: _LONGEST_NAME - len(suffix) - 1]}_{suffix}"
        chosen[name] = strict
    return chosen


def make_tools_strict(request: dict[str, Any]) -> None:
    names = strict_names(request)
    for function in _functions(request):
        function["name"] = names[function["name"]]
    for tool in request.get("tools", ()):
        schema = _strict_schema(tool["function"].get("parameters"))
        kept = {key: value for key, value in schema.items() if key not in _NOT_AT_THE_TOP}
        tool["function"]["parameters"] = kept | {"type": "object", "properties": kept.get("properties", {})}


def _functions(request: dict[str, Any]) -> Sequence[dict[str, Any]]:
    calls = [call for message in request["messages"] for call in message.get("tool_calls", ())]
    return [entry["function"] for entry in (*request.get("tools", ()), *calls)]


def _strict_schema(given: object) -> dict[str, Any]:
    """What is not valid is left out, so the schema allows all that it allowed before."""
    if not isinstance(given, dict):
        return {}
    schema: dict[str, Any] = {}
    for key, value in given.items():
        if key in _SCHEMAS_BY_NAME and isinstance(value, dict):
            schema[key] = {name: _strict_schema(part) for name, part in value.items()}
        elif key in _LISTS_OF_SCHEMAS and isinstance(value, list):
            schema[key] = [_strict_schema(part) for part in value]
        elif key in _SCHEMAS and not isinstance(value, bool):
            schema[key] = _strict_schema(value)
        elif key not in ("required", "enum") or isinstance(value, list):
            schema[key] = value
    types = schema["type"] if isinstance(schema.get("type"), list) else [schema.get("type")]
    if not all(name in _TYPES for name in types):
        schema.pop("type", None)
    if "array" in types:
        schema.setdefault("items", {})
    return schema
