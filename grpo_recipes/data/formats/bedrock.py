"""Amazon Bedrock's Converse API, whose form Nova's fine-tuning files have too."""

from typing import Any

from grpo_recipes.data.parsing.parts import BROKEN_OFF, Part, Response
from grpo_recipes.data.parsing.signals import marks_error
from grpo_recipes.data.parsing.values import parsed


def part_in(block: dict[str, Any]) -> Part | None:
    match block:
        case {"toolUse": dict(call)}:
            return Part("call", {"name": call.get("name"), "arguments": call.get("input")}, call.get("toolUseId"))
        case {"toolResult": {"content": list(pieces)} as result}:
            content = [piece.get("json", piece) if isinstance(piece, dict) else piece for piece in pieces]
            is_json = content != pieces and len(content) == 1
            return Part("result", content[0] if is_json else content, result.get("toolUseId"), marks_error(result))
        case {"guardContent": {"text": {"text": str(text)}}}:
            return Part("text", text)
        case {"reasoningContent": _} | {"cachePoint": _}:
            return Part("hidden")
    return None


def tools_in(entry: dict[str, Any]) -> list[object] | None:
    match entry:
        case {"toolSpec": {"inputSchema": {"json": schema}} as spec}:
            return [spec | {"inputSchema": schema}]
        case {"cachePoint": _}:
            return []
    return None


def request_in(body: dict[str, Any]) -> dict[str, object] | None:
    config = parsed(body["toolconfig"], "`toolConfig`") if body.get("toolconfig") else None
    # Gemini has a `toolConfig` too.
    if not isinstance(config, dict) or "messages" not in body:
        return None
    return {"messages": body.get("messages"), "system": body.get("system"), "tools": config.get("tools")}


def response_in(body: dict[str, Any]) -> Response | None:
    match body:
        case {"output": {"message": dict(message)}}:
            return Response([message], body.get("stopReason"))
    return None


def stream_in(events: list[dict[str, Any]]) -> Response | None:
    if "messageStart" not in events[0]:
        return None
    words = ""
    calls: list[dict[str, Any]] = []
    reason = BROKEN_OFF
    for event in events:
        match event:
            case {"contentBlockStart": {"start": {"toolUse": dict(call)}}}:
                calls.append({"id": call.get("toolUseId"), "name": call.get("name"), "arguments": ""})
            case {"contentBlockDelta": {"delta": {"text": str(text)}}}:
                words += text
            case {"contentBlockDelta": {"delta": {"toolUse": {"input": str(text)}}}} if calls:
                calls[-1]["arguments"] += text
            case {"messageStop": {"stopReason": str(given)}}:
                reason = given
    return Response([{"role": "assistant", "content": words, "tool_calls": calls}], reason)
