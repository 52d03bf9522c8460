"""OpenAI's Responses API, in which calls and their results stand beside the messages."""

from typing import Any

from grpo_recipes.data.parsing.parts import Part, Response
from grpo_recipes.data.parsing.values import BadRow


def part_in(block: dict[str, Any]) -> Part | None:
    match block.get("type"):
        case "function_call" if "name" in block:
            return Part("call", {"name": block["name"], "arguments": block.get("arguments")}, block.get("call_id"))
        case "function_call_output":
            return Part("result", block.get("output", ""), block.get("call_id"))
        case "reasoning":
            return Part("hidden")
    return None


def request_in(body: dict[str, Any]) -> dict[str, object] | None:
    if "input" not in body or not body.keys().isdisjoint(("messages", "instruction", "prompt", "question", "query")):
        return None
    match body["input"]:
        case [{"role": _} | {"type": _}, *_] as items:
            pass
        case str(text) if "model" in body or "instructions" in body:
            items = [{"role": "user", "content": text}]
        case _:
            return None
    if body.get("previous_response_id"):
        raise BadRow("its earlier turns are stored at OpenAI (`previous_response_id`), and are not in the row")
    return {"messages": items, "tools": body.get("tools"), "system": body.get("instructions")}


def response_in(body: dict[str, Any]) -> Response | None:
    match body:
        case {"output": [{"type": _} | {"role": _}, *_] as items}:
            return Response(items, body.get("status"))
    return None
