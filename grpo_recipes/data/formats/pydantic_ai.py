"""Pydantic AI's messages, each a request or a response whose parts have a `part_kind`, and the tools in its spans."""

from typing import Any

from grpo_recipes.data.files.row import Cells
from grpo_recipes.data.parsing.spans import listed_attribute
from grpo_recipes.data.parsing.values import BadRow

_ROLES = {"system-prompt": "system", "user-prompt": "user"}


def messages_in(listed: list[Any]) -> list[object] | None:
    if not any(map(_is_own, listed)):
        return None
    messages: list[Any] = []
    for given in listed:
        if not _is_own(given):
            messages.append(given)
        elif given["kind"] == "response":
            messages.append(_response(given))
        else:
            for part in given["parts"]:
                _add_request_part(messages, part)
    # Each request repeats the instructions, which follow the system prompts.
    instructions = next((given["instructions"] for given in listed if _is_own(given) and given.get("instructions")), "")
    opening = []
    while messages and isinstance(messages[0], dict) and messages[0].get("role") == "system":
        opening.append(messages.pop(0)["content"])
    system = "\n\n".join(map(str, filter(None, [*opening, instructions])))
    return [{"role": "system", "content": system}, *messages] if system else messages


def span_in(attributes: Cells) -> Cells:
    kinds = ("function_tools", "output_tools")
    return {"tools": [t for kind in kinds for t in listed_attribute(attributes, f"model_request_parameters.{kind}")]}


def _is_own(message: object) -> bool:
    match message:
        case {"kind": "request" | "response", "parts": list(parts)}:
            return all(isinstance(part, dict) for part in parts)
    return False


def _response(given: dict[str, Any]) -> Cells:
    parts: list[Cells] = []
    for part in given["parts"]:
        kind = part.get("part_kind")
        if kind == "tool-call":
            call = {"id": part.get("tool_call_id"), "name": part.get("tool_name"), "arguments": part.get("args")}
            parts.append(call | {"type": "tool_call"})
        else:
            parts.append({"type": kind, "text": part.get("content") if kind == "text" else None})
    reason = given.get("finish_reason") if given.get("state") in (None, "complete") else given["state"]
    return {"role": "assistant", "content": parts, "finish_reason": reason, "weight": given.get("weight")}


def _add_request_part(messages: list[Any], part: dict[str, Any]) -> None:
    kind = part.get("part_kind")
    is_retry = kind in ("retry-prompt", "retry-feedback")
    content = part.get("content")
    if kind in _ROLES:
        messages.append({"role": _ROLES[kind], "content": content})
    elif kind == "tool-return" or (is_retry and part.get("tool_name")):
        is_error = is_retry or part.get("outcome") not in (None, "success")
        messages.append(
            {"role": "tool", "content": content, "tool_call_id": part.get("tool_call_id"), "is_error": is_error}
        )
    elif is_retry:
        # The agent rejected the reply before it, and asks for another.
        if messages and isinstance(messages[-1], dict):
            messages[-1] = messages[-1] | {"weight": 0}
        messages.append({"role": "user", "content": str(content)})
    else:
        raise BadRow(f"a request must be text or results, and has a part of the kind {kind!r:.40}")
