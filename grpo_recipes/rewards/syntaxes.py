"""How model families write a call. `tagged` is that of SmolLM3, Qwen and Hermes; the others are translated to it."""

import json
import re
from collections.abc import Sequence
from typing import Literal

from pydantic import JsonValue

from grpo_recipes.core.messages import FunctionCall, JsonObject
from grpo_recipes.rewards.replies import JSON_ATTEMPTS

Syntax = Literal["tagged", "llama", "mistral"]

_DECODER = json.JSONDecoder()
_STARTS = {
    "llama": re.compile(
        r'(?:<\|python_tag\|>\s{0,8})?(?=\{\s{0,64}"(?:name|type|parameters)")|<function=([^>\s]{1,200})>'
    ),
    "mistral": re.compile(r"\[TOOL_CALLS\]\s{0,8}(?:([^\s\[{]{1,200})(?:\[CALL_ID\]\w{1,64})?(?:\[ARGS\])?)?"),
}
_AFTER = re.compile(r"\s*(?:</function>|;|<\|eom_id\|>)?\s*")


def write_calls(calls: Sequence[FunctionCall], syntax: Syntax) -> str:
    key = "parameters" if syntax == "llama" else "arguments"
    texts = [json.dumps({"name": call["name"], key: call.get("arguments", {})}, ensure_ascii=False) for call in calls]
    if syntax == "tagged":
        return "\n".join(f"<tool_call>{text}</tool_call>" for text in texts)
    return "; ".join(texts) if syntax == "llama" else f"[TOOL_CALLS][{', '.join(texts)}]"


def to_tagged(text: str, syntax: Syntax) -> str:
    """What is not a call stays as it is, so that it still counts as other text."""
    if syntax == "tagged":
        return text
    pieces, done, position, failures = [], 0, 0, 0
    while failures < JSON_ATTEMPTS and (start := _STARTS[syntax].search(text, position)):
        try:
            value, end = _DECODER.raw_decode(text, start.end())
            calls = [{"name": start[1], "arguments": value}] if start[1] else value if type(value) is list else [value]
            block = json.dumps([{"name": call["name"], "arguments": _arguments(call)} for call in calls])
        except (ValueError, RecursionError, KeyError, TypeError):
            failures, position = failures + 1, start.end() + 1
            continue
        pieces += [text[done : start.start()], f"<tool_call>{block}</tool_call>"]
        done = position = _AFTER.match(text, end).end()  # type: ignore[union-attr]
    rest = text[done:]
    # A call that could not be read is still an attempt at one.
    return "".join(pieces) + re.sub(r"\[TOOL_CALLS\]|<\|python_tag\|>|<function=", "<tool_call ", rest)


def _arguments(call: JsonObject) -> JsonValue:
    return call["parameters"] if "parameters" in call else call.get("arguments", {})
