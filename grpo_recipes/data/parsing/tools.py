"""Brings every source's tools to one form: a name, a description and JSON Schema, as a served model is given."""

import functools
import re

from pydantic import JsonValue

from grpo_recipes.core.messages import JsonObject, ToolSchema
from grpo_recipes.data.discovery import read_piece
from grpo_recipes.data.parsing.padding import unpad_schema
from grpo_recipes.data.parsing.values import BadRow, check_storable, is_blank, parsed, parsed_list

_JSON_TYPES = {
    **dict.fromkeys(("str", "string"), "string"),
    **dict.fromkeys(("int", "integer"), "integer"),
    **dict.fromkeys(("float", "number"), "number"),
    **dict.fromkeys(("bool", "boolean"), "boolean"),
    **dict.fromkeys(("list", "set", "tuple", "array"), "array"),
    **dict.fromkeys(("dict", "object"), "object"),
}
_SCHEMA_KEYS = ("parameters", "input_schema", "inputSchema", "parametersJsonSchema", "parameters_json_schema")
_OTHER_SCHEMA_KEYS = ("params", "arguments", "args", "args_schema", "schema", "inputs")
_READ: dict[tuple[str, bool], list[ToolSchema]] = {}
_REMEMBERED = 20_000


class InferredSchema(dict[str, JsonValue]):
    """One that we made of Python-like specs, such as xLAM's."""


def read_tools(value: object, what: str = "`tools`") -> list[ToolSchema]:
    """A tool that many rows list is read and checked once, and they share it."""
    tools = []
    for entry in parsed_list(value, what):
        key = (repr(entry), isinstance(value, str))
        found = _READ.get(key)
        if found is None:
            if len(_READ) >= _REMEMBERED:
                _READ.clear()
            found = _READ[key] = _entry(entry if isinstance(value, str) else unpad_schema(entry))
        tools += found
    return tools


def read_live_tools(value: object, what: str = "`tools`") -> list[ToolSchema]:
    """A live tool describes itself, so its name is enough."""
    if isinstance(value, str) and re.fullmatch(r"[\w\s.,-]+", value):
        value = value.replace(",", " ").split()
    listed = parsed(value, what)
    if not (isinstance(listed, list) and any(map(_is_a_name, listed))):
        return read_tools(value, what)
    return read_tools([{"name": entry} if _is_a_name(entry) else entry for entry in listed], what)


def is_tool(value: object) -> bool:
    """Whether it is a tool's definition, and not a call or other data with a name."""
    tool = value.get("function", value) if isinstance(value, dict) else None
    if not (isinstance(tool, dict) and isinstance(tool.get("name"), str)):
        return False
    schema = next((tool[key] for key in _SCHEMA_KEYS if key in tool), None)
    return isinstance(schema, dict) and ("description" in tool or "properties" in schema)


def _is_a_name(entry: object) -> bool:
    return isinstance(entry, str) and "{" not in entry


def _entry(entry: object) -> list[ToolSchema]:
    listed = read_piece("tools_in", entry) if isinstance(entry, dict) else None
    if listed is None:
        listed = [entry]
    tools = [_tool(tool) for tool in listed]
    check_storable(tools)
    return tools


def _tool(tool: object) -> ToolSchema:
    if isinstance(tool, dict) and "function" in tool:
        tool = parsed(tool["function"], "a tool")
    if not isinstance(tool, dict) or not isinstance(tool.get("name"), str):
        raise BadRow("every tool needs a `name`")
    given = next((tool[key] for key in (*_SCHEMA_KEYS, *_OTHER_SCHEMA_KEYS) if tool.get(key)), None)
    specs = {} if is_blank(given) else parsed(given, "a tool's `parameters`")
    if isinstance(specs, dict) and _is_schema(specs):
        parameters = _with_json_types(specs) if specs.get("type") in ("dict", "OBJECT") else specs
    elif isinstance(specs, dict) and all(isinstance(spec, dict) for spec in specs.values()):
        parameters = InferredSchema(type="object", properties={name: _property(spec) for name, spec in specs.items()})
        required = [name for name, spec in specs.items() if _is_required(spec)]
        if required:
            parameters["required"] = required
    else:
        raise BadRow(f"the parameters of {tool['name']!r} must be JSON Schema, or map names to specs")
    return {"name": tool["name"].strip(), "description": tool.get("description") or "", "parameters": parameters}


def _is_schema(specs: JsonObject) -> bool:
    """In xLAM a parameter may be named `type` or `properties`, but then its value is a spec."""
    properties = specs.get("properties", {})
    if not isinstance(properties, dict):
        return False
    if isinstance(specs.get("type"), str):
        return True
    return "properties" in specs and not any(isinstance(value, str) for value in properties.values())


def _with_json_types(schema: JsonObject) -> JsonObject:
    """BFCL writes `dict`, `float`, `tuple` and `any`, and Gemini writes capitals."""
    fixed = dict(schema)
    name = schema.get("type")
    if isinstance(name, str):
        fixed = _json_type(name.lower()) | {key: value for key, value in schema.items() if key != "type"}
    items = schema.get("items")
    if isinstance(items, dict):
        fixed["items"] = _with_json_types(items)
    specs = schema.get("properties")
    if isinstance(specs, dict):
        fixed["properties"] = {
            k: _with_json_types(spec) if isinstance(spec, dict) else spec for k, spec in specs.items()
        }
    return fixed


def _is_required(spec: JsonObject) -> bool:
    # `default` says nothing here: xLAM gives most required parameters a sample value under that key.
    return bool(spec.get("required", not re.search("optional|default", str(spec.get("type")), re.IGNORECASE)))


def _property(spec: JsonObject) -> JsonObject:
    rest = {key: value for key, value in spec.items() if key not in ("type", "required")}
    return _json_type(str(spec.get("type", "")).lower()[:200]) | rest


@functools.lru_cache(maxsize=256)
def _json_type(python_type: str) -> JsonObject:
    """An unknown or mixed type gives the schema that allows anything."""
    outer, _, inner = python_type.partition("[")
    name = outer.partition(",")[0].strip()
    if name == "optional":
        return _json_type(inner.rpartition("]")[0])
    if name == "union":
        return {"type": "number"} if set(re.findall(r"\w+", inner)) == {"int", "float"} else {}
    if name not in _JSON_TYPES:
        return {}
    items = _json_type(inner.rpartition("]")[0]) if name in ("list", "set") and inner.count("[") < 8 else {}
    return {"type": _JSON_TYPES[name]} | ({"items": items} if items else {})
