"""Anthropic's Messages API. Its requests have the keys of OpenAI's."""

from typing import Any

from grpo_recipes.data.parsing.parts import BROKEN_OFF, Part, Response, result_in
from grpo_recipes.data.parsing.signals import marks_error


def part_in(block: dict[str, Any]) -> Part | None:
    match block.get("type"):
        case "tool_use":
            return Part("call", {"name": block.get("name"), "arguments": block.get("input")}, block.get("id"))
        case "tool_result":
            call_id = block.get("tool_use_id") or block.get("tool_call_id")
            return Part("result", result_in(block), call_id, marks_error(block))
        case "thinking" | "redacted_thinking":
            return Part("hidden")
    return None


def response_in(body: dict[str, Any]) -> Response | None:
    return Response([body], body.get("stop_reason")) if body.get("role") == "assistant" else None


def stream_in(events: list[dict[str, Any]]) -> Response | None:
    if events[0].get("type") != "message_start":
        return None
    blocks: list[dict[str, Any]] = []
    reason = BROKEN_OFF
    for event in events:
        match event:
            case {"content_block": dict(block)}:
                blocks.append(block | {"input": ""})
            case {"delta": {"text": str(text)}} if blocks:
                blocks[-1]["text"] = f"{blocks[-1].get('text', '')}{text}"
            case {"delta": {"partial_json": str(text)}} if blocks:
                blocks[-1]["input"] += text
            case {"delta": {"stop_reason": str(given)}}:
                reason = given
    return Response([{"role": "assistant", "content": blocks}], reason)
