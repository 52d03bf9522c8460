"""OpenAI's Chat Completions API."""

from typing import Any

from grpo_recipes.data.parsing.parts import Part

# Other vendors' requests have `messages` too, so they are asked first.
PRIORITY = -1


def part(block: dict[str, Any]) -> Part | None:
    text = block.get("text", block.get("refusal"))
    return Part("text", text) if isinstance(text, str) else None


def request(body: dict[str, Any]) -> dict[str, object] | None:
    if "messages" not in body:
        return None
    return {
        "messages": body["messages"],
        "tools": body.get("tools") or body.get("functions"),
        "system": body.get("system"),
    }


def reply(body: dict[str, Any]) -> tuple[list[object], object] | None:
    match body:
        case {"choices": [{"message": dict(message)} as first, *_]}:
            return [{"role": "assistant"} | message], first.get("finish_reason")
    return None
