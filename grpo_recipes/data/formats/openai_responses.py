"""OpenAI's Responses API, in which calls and their results stand beside the messages."""

from typing import Any

from grpo_recipes.data.parsing.messages import is_message_list, message_list
from grpo_recipes.data.parsing.parts import BROKEN_OFF, Part, Response, result_in
from grpo_recipes.data.parsing.values import BadRow, first_of


def part_in(block: dict[str, Any]) -> Part | None:
    match block.get("type"):
        case "function_call" if "name" in block:
            return Part("call", {"name": block["name"], "arguments": block.get("arguments")}, block.get("call_id"))
        case "function_call_output":
            return Part("result", result_in(block), block.get("call_id"))
        case "reasoning":
            return Part("hidden")
    return None


def request_in(body: dict[str, Any]) -> dict[str, object] | None:
    if "input" not in body or first_of(body, "messages", "instruction", "prompt", "question", "query"):
        return None
    given = body["input"]
    match message_list(given, "`input`") if is_message_list(given) else given:
        case [{"role": _} | {"type": _}, *_] as items:
            pass
        case str(text) if "model" in body or "instructions" in body:
            items = [{"role": "user", "content": text}]
        case _:
            return None
    stored = first_of(body, "previous_response_id", "conversation")
    if stored:
        raise BadRow(f"its earlier turns are stored at OpenAI (`{stored}`), and are not in the row")
    return {"messages": items, "tools": body.get("tools"), "system": body.get("instructions")}


def response_in(body: dict[str, Any]) -> Response | None:
    match body:
        case {"output": [{"type": _} | {"role": _}, *_] as items}:
            details = body.get("incomplete_details")
            reason = details.get("reason") if isinstance(details, dict) else None
            echoed = {"tools": body.get("tools"), "system": body.get("instructions")}
            return Response(items, reason or body.get("status"), echoed)
    return None


def stream_in(events: list[dict[str, Any]]) -> Response | None:
    """The last event has the whole response."""
    if events[0].get("type") != "response.created":
        return None
    last = events[-1].get("response")
    whole = response_in(last) if isinstance(last, dict) else None
    return whole or Response([{"role": "assistant", "content": ""}], BROKEN_OFF)
