"""Anthropic's Messages API. Its requests have the keys of OpenAI's."""

from typing import Any

from grpo_recipes.data.parsing.parts import Part, Response
from grpo_recipes.data.parsing.signals import marks_error


def part_in(block: dict[str, Any]) -> Part | None:
    match block.get("type"):
        case "tool_use":
            return Part("call", {"name": block.get("name"), "arguments": block.get("input")}, block.get("id"))
        case "tool_result":
            return Part("result", block.get("content", ""), block.get("tool_use_id"), marks_error(block))
        case "thinking" | "redacted_thinking":
            return Part("hidden")
    return None


def response_in(body: dict[str, Any]) -> Response | None:
    return Response([body], body.get("stop_reason")) if body.get("role") == "assistant" else None
