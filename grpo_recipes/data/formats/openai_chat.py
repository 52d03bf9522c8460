"""OpenAI's Chat Completions API."""

from typing import Any

from grpo_recipes.data.parsing.parts import BROKEN_OFF, Part, Response
from grpo_recipes.data.parsing.values import is_empty, parsed_list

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


def stream_in(events: list[dict[str, Any]]) -> Response | None:
    if not any(event.get("object") == "chat.completion.chunk" for event in events):
        return None
    words = ""
    calls: dict[str, dict[str, Any]] = {}
    reason = BROKEN_OFF
    for event in events:
        match event:
            case {"choices": [{"delta": dict(delta)} as choice]} if not choice.get("index"):
                reason = choice.get("finish_reason") or reason
                words += str(delta.get("content") or "")
                for piece in parsed_list(delta.get("tool_calls"), "`tool_calls`"):
                    _add_to_call(calls, piece)
    return Response([{"role": "assistant", "content": words, "tool_calls": list(calls.values())}], reason)


def _add_to_call(calls: dict[str, dict[str, Any]], piece: Any) -> None:
    match piece:
        case {"function": dict(function)}:
            number = str(piece.get("index", len(calls)))
            call = calls.setdefault(number, {"id": piece.get("id"), "name": function.get("name"), "arguments": ""})
            call["arguments"] += str(function.get("arguments") or "")
