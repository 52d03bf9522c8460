"""The forms of an argument that mean the same to its tool."""

import json
from collections.abc import Hashable
from typing import Any

from pydantic import JsonValue

from grpo_recipes.chat.calls import comparable
from grpo_recipes.chat.replies import STRICT_JSON
from grpo_recipes.core.messages import JsonObject
from grpo_recipes.core.tool_schema import Schema, type_of

# As Python and Excel write them. The word "none" is often a value of its own.
_CONSTANTS: dict[str, JsonValue] = {"True": True, "TRUE": True, "False": False, "FALSE": False, "None": None}


def meanings(arguments: JsonObject, schema: Schema) -> dict[str, Hashable]:
    """Two calls do the same if these are equal."""
    return {key: comparable(value) for key, value in _without_defaults(arguments, schema).items()}


def as_declared(arguments: JsonObject, schema: Schema) -> JsonObject:
    """The valid arguments that gold ones stand for, as far as the schema leaves no doubt. The rest stay as they are."""
    fields = schema.fields(arguments)
    mended = {}
    for key, value in arguments.items():
        if value is not None or fields[key].takes_type_of(None):
            mended[key] = _value_as_declared(value, fields[key])
    for key in fields.required:
        # A default is not mended in depth here, since a recursive schema's could lack this key again.
        if key not in mended and fields[key].has_default:
            mended[key] = _converted(fields[key].default, fields[key])
    return mended


def spelled_by(text: str) -> JsonValue:
    """The number, constant, list or object that a text spells, or else the text."""
    if text.strip() in _CONSTANTS:
        return _CONSTANTS[text.strip()]
    try:
        value = STRICT_JSON.decode(text)
        comparable(value)  # It refuses what is nested too deeply.
    except (ValueError, RecursionError):
        return text
    return text if isinstance(value, str) else value


def _value_as_declared(value: JsonValue, schema: Schema) -> JsonValue:
    converted = _converted(value, schema)
    if isinstance(converted, dict):
        return as_declared(converted, schema)
    if isinstance(converted, list):
        items = schema.items()
        return [_value_as_declared(item, items) for item in converted]
    return converted


def _converted(value: JsonValue, schema: Schema) -> JsonValue:
    """Such as "3" for an integer, 94110 for a string, "Celsius" for the option "celsius", or one item for a list."""
    if not schema.takes_type_of(value):
        other = spelled_by(value) if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
        if value is not None and schema.takes_type_of(other):
            value = other
        elif "array" in schema.types and type_of(value) in schema.items().types:
            value = [value]
    if isinstance(value, str) and value not in schema.options:
        alike = [option for option in schema.options if str(option).casefold() == value.strip().casefold()]
        return alike[0] if len(alike) == 1 else value
    return value


def _without_defaults(value: JsonValue, schema: Schema, within_default: bool = False) -> Any:
    if isinstance(value, list):
        items = schema.items()
        return [_without_defaults(item, items, within_default) for item in value]
    if not isinstance(value, dict):
        return value
    fields = schema.fields(value)
    kept = {}
    for key, item in value.items():
        own = fields[key]
        kept[key] = _without_defaults(item, own, within_default)
        if key in fields.required or not own.has_default:
            continue
        # xLAM declares the default of many an integer as text.
        default = _converted(own.default, own)
        # A default may spell out the defaults of its own fields. Theirs are not followed, since they may never end.
        shortest = default if within_default else _without_defaults(default, own, within_default=True)
        if comparable(item) == comparable(default) or comparable(kept[key]) == comparable(shortest):
            del kept[key]
    return kept
