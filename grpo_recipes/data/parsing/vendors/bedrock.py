"""Amazon Bedrock's Converse API, whose form Nova's fine-tuning files have too."""

from typing import Any

from grpo_recipes.data.parsing.parts import Part
from grpo_recipes.data.parsing.values import parsed


def part(block: dict[str, Any]) -> Part | None:
    match block:
        case {"toolUse": dict(call)}:
            return Part("call", {"name": call.get("name"), "arguments": call.get("input")}, call.get("toolUseId"))
        case {"toolResult": {"content": list(pieces)} as result}:
            content = [piece.get("json", piece) if isinstance(piece, dict) else piece for piece in pieces]
            is_json = content != pieces and len(content) == 1
            return Part("result", content[0] if is_json else content, result.get("toolUseId"))
        case {"guardContent": {"text": {"text": str(text)}}}:
            return Part("text", text)
        case {"reasoningContent": _} | {"cachePoint": _}:
            return Part("hidden")
    return None


def tools(entry: dict[str, Any]) -> list[object] | None:
    match entry:
        case {"toolSpec": {"inputSchema": {"json": schema}} as spec}:
            return [spec | {"inputSchema": schema}]
        case {"cachePoint": _}:
            return []
    return None


def request(body: dict[str, Any]) -> dict[str, object] | None:
    if not (body.get("toolconfig") and isinstance(config := parsed(body["toolconfig"], "`toolConfig`"), dict)):
        return None
    return {"messages": body.get("messages"), "system": body.get("system"), "tools": config.get("tools")}


def reply(body: dict[str, Any]) -> tuple[list[object], object] | None:
    match body:
        case {"output": {"message": dict(message)}}:
            return [message], body.get("stopReason")
    return None
