"""How the teacher is shown the tools and writes a call, and the check of that call against its schema.

The calls are JSON in the reply's text, which a server can hold to a schema. Its own `tool_calls` depend on a parser
for the model's family, and llama.cpp has none for a template that drops earlier calls, such as SmolLM3's.
"""

import json
from collections.abc import Sequence
from typing import Any

from grpo_recipes.core.messages import FunctionCall, ToolSchema
from grpo_recipes.core.tool_schema import Schema
from grpo_recipes.data.gold_calls import schema_fault
from grpo_recipes.rewards.tool_call.arguments import as_declared
from grpo_recipes.synthesis.checks import Check, Removed
from grpo_recipes.synthesis.teacher import object_of


def as_json(value: object) -> str:
    return json.dumps(value, ensure_ascii=False)


def listing(tools: Sequence[ToolSchema]) -> str:
    """Every prompt begins with it, so that a server computes it once."""
    return "\n".join(["An assistant has these tools:", *map(as_json, tools)])


def call_schema(tool: ToolSchema) -> dict[str, Any]:
    parameters: dict[str, Any] = tool.get("parameters") or {"properties": {}}
    # A reference would point to the root of the reply's schema, and no longer to that of the tool's.
    if '"$ref"' in json.dumps(parameters):
        parameters = {"additionalProperties": True}
    return object_of(name={"type": "string", "enum": [tool["name"]]}, arguments=parameters | {"type": "object"})


def checked_call(given: object, tools: Sequence[ToolSchema]) -> FunctionCall:
    """With its values in their declared types, as 418 for "418"."""
    if not (isinstance(given, dict) and isinstance(given.get("arguments", {}), dict) and "name" in given):
        raise Removed(Check.READABLE, as_json(given))
    tool = next((tool for tool in tools if tool["name"] == given["name"]), None)
    if not tool:
        raise Removed(Check.SCHEMA, f"{given['name']!r} is none of the tools that may be called here")
    arguments = as_declared(given.get("arguments", {}), Schema.of(tool.get("parameters")))
    call = FunctionCall(name=tool["name"], arguments=arguments)
    fault = schema_fault(call, tools)
    if fault:
        raise Removed(Check.SCHEMA, fault.replace("the gold call", "the call"))
    return call


def required_of(tool: ToolSchema) -> list[str]:
    return Schema.of(tool.get("parameters")).fields({}).required
