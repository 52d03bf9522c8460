"""Finds the text, the calls and the results of one raw message, and refuses what it would otherwise lose."""

import json
import re
from collections.abc import Sequence
from typing import Any

from grpo_recipes.core.messages import ToolSchema
from grpo_recipes.data.discovery import read_piece
from grpo_recipes.data.parsing.parts import RESULT_KEYS, Part
from grpo_recipes.data.parsing.text_calls import blocks, is_call
from grpo_recipes.data.parsing.values import ARGUMENT_KEYS, BadRow, as_call, as_text, first_of, is_empty, unpacked

CONTENT_KEYS = ("content", "value", "parts", "refusal", "text")
CALL_KEYS = ("tool_calls", "function_call", "toolCalls", "tool_call", "function_calls", "functionCall")
_ATTACHED_RESULTS = ("tool_results", "tool_responses", "tool_outputs", "toolResults")
_ABOUT_A_MESSAGE = re.compile(
    r"^(role|from|type|kind|object|name|tools|artifact|annotations|author|sender)$|"
    r"(^|_)ids?$|Id$|(?i:reason|think|thought|signature|meta|usage|model|provider|status|state|time|date|created|"
    r"updated|weight|loss|train|_?name$|error$|cache)"
)


def part_of(block: object) -> Part | None:
    if not isinstance(block, dict):
        return None
    return read_piece("part_in", {key: value for key, value in block.items() if value is not None})


def read_parts(content: object, what: str) -> list[Part]:
    blocks_ = _blocks_in(content)
    if blocks_ is None:
        return [Part("text", as_text(content, what))]
    parts = [Part("text", block) if isinstance(block, str) else part_of(block) for block in blocks_]
    for block, part in zip(blocks_, parts, strict=True):
        if not part:
            kind = (block.get("type") or ", ".join(map(str, block))) if isinstance(block, dict) else block
            raise BadRow(f"{what} must be text, calls or results, and has a part of the kind {kind!r:.40}")
    return list(filter(None, parts))


def read_text(value: object, what: str) -> str:
    """Text that may come in a vendor's parts."""
    if isinstance(value, str):
        return value
    given = value.get("parts", [value]) if isinstance(value, dict) else value
    return "\n".join(str(part.value) for part in read_parts(given, what) if part.kind == "text")


def content_of(message: dict[str, Any], role: str) -> object:
    """What a message says. If it seems to say nothing, it must have nothing under a key that is not known."""
    keys = (*CONTENT_KEYS, *RESULT_KEYS) if role == "tool" else CONTENT_KEYS
    key = next((key for key in keys if not is_empty(message.get(key))), None)
    if key:
        return message[key]
    has_calls = role == "assistant" and any(map(message.get, CALL_KEYS))
    unknown = _unknown_keys(message)
    if not unknown and message.keys().isdisjoint((*keys, *CALL_KEYS)):
        unknown = sorted(key for key in message if not _ABOUT_A_MESSAGE.search(key))
    if unknown and not has_calls:
        raise BadRow(f"a message has `{unknown[0]}` and no `content`; put its text under that name")
    return next((message[key] for key in keys if message.get(key) is not None), "")


def results_in(message: dict[str, Any], content: object) -> list[Part]:
    """Of a message with a tool's role."""
    found = [part_of(block) for block in _blocks_in(content) or ()]
    results = [part for part in found if part and part.kind == "result"]
    return results or [Part("result", content, message.get("tool_call_id"), bool(message.get("error")))]


def attached_results(message: dict[str, Any], calls: Sequence[object]) -> list[Part]:
    """Results that are kept with the assistant's message, in a list of their own or each with its call."""
    listed = unpacked(next(filter(None, map(message.get, _ATTACHED_RESULTS)), []))
    if not listed:
        listed = [call for call in calls if isinstance(call, dict) and first_of(call, *RESULT_KEYS)]
    results = []
    for entry in listed if isinstance(listed, list) else [listed]:
        key = first_of(entry, "content", *RESULT_KEYS) if isinstance(entry, dict) else None
        if key:
            results.append(Part("result", entry[key], entry.get("tool_call_id") or entry.get("id"), key == "error"))
        else:
            results.append(Part("result", entry))
    return results


def result_text(content: Any) -> str:
    if isinstance(content, list) and content and all(part and part.kind == "text" for part in map(part_of, content)):
        content = read_text(content, "a result")
    text = content if isinstance(content, str) else json.dumps(content, ensure_ascii=False, default=str)
    return "\n".join(blocks(text, "tool_response")) or text


def refuse_unread_calls(message: dict[str, Any], tools: Sequence[ToolSchema]) -> None:
    """For a turn that seems to call nothing. Taken for a reply, it would teach the model to decline."""
    names = [tool["name"] for tool in tools]
    for key in (*_unknown_keys(message), "tool_name", "function_name", "toolName"):
        if _holds_a_call(unpacked(message.get(key)), names):
            raise BadRow(f"a message seems to have a call under `{key}`; put its calls in `tool_calls`")


def _holds_a_call(value: object, names: list[str]) -> bool:
    if isinstance(value, list):
        return any(_holds_a_call(item, names) for item in value)
    if not isinstance(value, dict):
        return value in names
    # A tool's definition, or a document, has a name too.
    if "description" in value:
        return False
    if is_call(value) and (first_of(value, *ARGUMENT_KEYS) or as_call(value, "a call")["name"] in names):
        return True
    return any(key in names or _holds_a_call(child, names) for key, child in value.items())


def _unknown_keys(message: dict[str, Any]) -> list[str]:
    """Those that hold something, which a number or a flag does not."""
    known = (*CONTENT_KEYS, *CALL_KEYS)
    filled = (key for key, value in message.items() if isinstance(value, str | list | dict) and not is_empty(value))
    return sorted(key for key in filled if key not in known and not _ABOUT_A_MESSAGE.search(key))


def _blocks_in(content: object) -> list[Any] | None:
    """A database keeps a message's parts as JSON text. Any other JSON is what the message says."""
    if isinstance(content, list):
        return content
    value = unpacked(content)
    listed = value if isinstance(value, list) else [value]
    return listed if listed and all(map(_is_a_typed_part, listed)) else None


def _is_a_typed_part(block: Any) -> bool:
    part = part_of(block)
    if part and part.kind == "text":
        return str(block.get("type")).endswith("text")
    return part is not None
