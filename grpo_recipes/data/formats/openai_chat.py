"""OpenAI's Chat Completions API."""

from typing import Any

from grpo_recipes.data.parsing.parts import Part, Response

# Other vendors' requests have `messages` too, so they are asked first.
PRIORITY = -1


def part_in(block: dict[str, Any]) -> Part | None:
    text = block.get("text", block.get("refusal"))
    return Part("text", text) if isinstance(text, str) else None


def request_in(body: dict[str, Any]) -> dict[str, object] | None:
    if "messages" not in body:
        return None
    return {
        "messages": body["messages"],
        "tools": body.get("tools") or body.get("functions"),
        "system": body.get("system"),
    }


def response_in(body: dict[str, Any]) -> Response | None:
    match body:
        case {"choices": [{"message": dict(message)} as first, *_]}:
            return Response([{"role": "assistant"} | message], first.get("finish_reason"))
    return None
