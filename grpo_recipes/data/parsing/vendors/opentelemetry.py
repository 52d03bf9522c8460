"""The parts of a message in OpenTelemetry's GenAI conventions."""

from typing import Any

from grpo_recipes.data.parsing.parts import Part


def part(block: dict[str, Any]) -> Part | None:
    match block:
        case {"type": "text", "content": str(text)}:
            return Part("text", text)
        case {"type": "tool_call", "name": name}:
            return Part("call", {"name": name, "arguments": block.get("arguments", block.get("args"))}, block.get("id"))
        case {"type": "tool_call_response"}:
            # The conventions' schema has the first key, and their examples the second.
            return Part("result", block.get("response", block.get("result", "")), block.get("id"))
    return None
