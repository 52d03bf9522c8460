"""Finds the gold calls that break their tool's schema so that the valid call cannot be known."""

import operator
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from pydantic import JsonValue

from grpo_recipes.core.messages import FunctionCall, Message, ToolSchema
from grpo_recipes.core.tool_schema import Schema, type_of
from grpo_recipes.data.parsing.tools import InferredSchema
from grpo_recipes.rewards.tool_call.arguments import as_declared
from grpo_recipes.rewards.tool_call.expected import schema_for

UNLISTED = "answer calls an unlisted tool"
BREAKS_SCHEMA = "answer breaks its tool's schema"
_BOUNDS = {
    "minimum": operator.ge,
    "maximum": operator.le,
    "exclusiveMinimum": operator.gt,
    "exclusiveMaximum": operator.lt,
}
# Not `format`: tools that declare a time commonly take "10:00", which that format rules out.
_RULES_FOR_TEXT = ("pattern", "minLength", "maxLength")


@dataclass(frozen=True)
class Fault:
    """Why something is no gold answer. `reason` is the few words that it is counted by."""

    reason: str
    detail: str | None = None


def call_fault(call: FunctionCall, tools: Sequence[ToolSchema], prompt: Sequence[Message]) -> Fault | None:
    name = call["name"]
    is_listed = any(tool["name"] == name for tool in tools)
    # Without tools, the messages themselves must say what can be called.
    if not tools:
        is_listed = any(name in message["content"] for message in prompt)
    if not is_listed:
        return Fault(UNLISTED, f"{name!r} is not in `tools`")
    detail = schema_fault(call, tools)
    return Fault(BREAKS_SCHEMA, detail) if detail else None


def schema_fault(call: FunctionCall, tools: Sequence[ToolSchema]) -> str | None:
    schema = schema_for(call["name"], call["arguments"], tools)
    if isinstance(schema.contents, InferredSchema):
        # Only its names can be trusted: xLAM calls a latitude an `int`, and marks few optional parameters.
        faults = _undeclared(call["arguments"], schema, "")
    else:
        faults = _faults(as_declared(call["arguments"], schema), schema, "")
    return next((f"the gold call of {call['name']!r} {fault}" for fault in faults), None)


def _faults(value: JsonValue, schema: Schema, path: str) -> Iterator[str]:
    if path and not schema.takes_type_of(value):
        yield f"has {value!r:.60} for `{path}`, which is declared as {' or '.join(schema.types)}"
    elif value is not None and schema.options and not isinstance(value, list) and value not in schema.options:
        yield f"has {value!r:.60} for `{path}`, which is not one of its listed values"
    elif type_of(value) in ("integer", "number") and not any(_is_within(value, form) for form in schema.forms):
        yield f"has {value!r:.60} for `{path}`, which is outside its declared range"
    elif isinstance(value, str) and not any(_has_form(value, form) for form in schema.forms):
        yield f"has {value!r:.60} for `{path}`, which lacks its declared pattern or length"
    elif isinstance(value, list):
        items = schema.items()
        for number, item in enumerate(value):
            yield from _faults(item, items, f"{path}[{number}]")
    elif isinstance(value, dict):
        fields = schema.fields(value)
        prefix = f"{path}." if path else ""
        yield from _undeclared(value, schema, prefix)
        yield from (f"lacks the required `{prefix}{key}`" for key in fields.required if key not in value)
        for key, item in value.items():
            yield from _faults(item, fields[key], prefix + key)


def _undeclared(value: dict[str, JsonValue], schema: Schema, prefix: str) -> Iterator[str]:
    fields = schema.fields(value)
    for key in value:
        if not (fields.takes_others or key in fields.declared or key in fields.required):
            yield f"has `{prefix}{key}`, which the tool does not declare"


def _is_within(number: JsonValue, form: dict[str, JsonValue]) -> bool:
    bounds = {name: form[name] for name in _BOUNDS if type_of(form.get(name)) in ("integer", "number")}
    return all(_BOUNDS[name](number, bound) for name, bound in bounds.items())  # type: ignore[arg-type]


def _has_form(text: str, form: dict[str, JsonValue]) -> bool:
    rules = {name: form[name] for name in _RULES_FOR_TEXT if name in form}
    if not rules:
        return True
    from jsonschema import Draft202012Validator

    try:
        return Draft202012Validator(rules).is_valid(text)
    except (re.error, TypeError):  # A rule that Python cannot read rules nothing out.
        return True
