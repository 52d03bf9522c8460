"""OpenAI's Chat Completions API."""

from typing import Any

from grpo_recipes.data.parsing.parts import Part, Response
from grpo_recipes.data.parsing.values import is_empty

# Other vendors' requests have `messages` too, so they are asked first.
PRIORITY = -1


def part_in(block: dict[str, Any]) -> Part | None:
    text = block.get("text", block.get("refusal"))
    return Part("text", text) if isinstance(text, str) else None


def request_in(body: dict[str, Any]) -> dict[str, object] | None:
    if is_empty(body.get("messages")):
        return None
    return {
        "messages": body["messages"],
        "tools": body.get("tools") or body.get("functions"),
        "system": body.get("system"),
    }


def response_in(body: dict[str, Any]) -> Response | None:
    match body:
        case {"choices": [{"message": dict(message)} as first, *_]} | ({"index": 0, "message": dict(message)} as first):
            return Response([{"role": "assistant"} | message], first.get("finish_reason"))
    return None
