"""Google's Gemini API and its tuning files. Its SDKs write the same keys with underscores."""

from typing import Any

from grpo_recipes.data.parsing.parts import Part, Response, result_in
from grpo_recipes.data.parsing.values import parsed_list


def part_in(block: dict[str, Any]) -> Part | None:
    match block:
        case {"functionCall": dict(call)} | {"function_call": dict(call)}:
            return Part("call", {"name": call.get("name"), "arguments": call.get("args")}, call.get("id"))
        case {"functionResponse": dict(result)} | {"function_response": dict(result)}:
            response = result_in(result)
            is_error = isinstance(response, dict) and bool(response.get("error"))
            return Part("result", response, result.get("id"), is_error)
        case {"thought": True}:
            return Part("hidden")
    return None


def tools_in(entry: dict[str, Any]) -> list[object] | None:
    listed = entry.get("functionDeclarations") or entry.get("function_declarations")
    return parsed_list(listed, "`functionDeclarations`") if listed else None


def request_in(body: dict[str, Any]) -> dict[str, object] | None:
    if not _is_conversation(body.get("contents")):
        return None
    config = body.get("config")
    settings = body | config if isinstance(config, dict) else body
    system = (
        settings.get("systeminstruction") or settings.get("system_instruction") or settings.get("systemInstruction")
    )
    # A single turn needs no role.
    turns = [
        {"role": "user"} | turn if isinstance(turn, dict) else turn
        for turn in parsed_list(body["contents"], "`contents`")
    ]
    return {"messages": turns, "tools": settings.get("tools"), "system": system}


def response_in(body: dict[str, Any]) -> Response | None:
    match body:
        case {"candidates": [{"content": dict(turn)} as first, *_]}:
            return Response([{"role": "model"} | turn], first.get("finishReason") or first.get("finish_reason"))
        # Google's Agent Development Kit keeps only the first candidate.
        case {"content": {"role": "model", "parts": _} as turn}:
            return Response([turn], body.get("finishReason") or body.get("finish_reason"))
    return None


def _is_conversation(cell: object) -> bool:
    return isinstance(cell, list | dict) or (isinstance(cell, str) and cell.startswith("[") and "parts" in cell)
