"""Mistral: [TOOL_CALLS][{"name": F, "arguments": {…}}], or in newer models [TOOL_CALLS]F[ARGS]{…}"""

import re
from typing import Any

from grpo_recipes.chat.family import Family, as_json
from grpo_recipes.chat.translation import Field, JsonAfterHeader

_MARK = r"\[TOOL_CALLS\]"
_HEADER = _MARK + r"\s{0,8}(?:([^\s\[{]{1,200})(?:\[CALL_ID\]\w{1,64})?(?:\[ARGS\])?)?"
_THINKING = ("[THINK]", "[/THINK]")


def _is_first_list(header: re.Match[str], calls: Any) -> bool:
    if header[1] or not isinstance(calls, list):
        return False
    return all("arguments" in call for call in calls) and header.start() == header.string.find("[TOOL_CALLS]")


def _list_field(end: str) -> Field:
    return {
        "open_pattern": _MARK,
        "content": "json",
        "transform_each": True,
        "transform": {"type": "function", "function": {"name": "{name}", "arguments": "{arguments}"}},
        "close_pattern": end,
    }


def _args_field(end: str) -> Field:
    return {
        "repeats": True,
        "content": "json",
        "transform": {"type": "function", "function": {"name": "{name}", "arguments": "{content}"}},
        "open_pattern": _MARK + r"(?P<name>[^\s\[]+)(?:\[CALL_ID\]\w+)?\[ARGS\]",
        "close_pattern": rf"(?={_MARK})|{end}",
    }


SYNTAXES = {
    "mistral": Family(
        write=lambda name, arguments: as_json({"name": name, "arguments": arguments}),
        between_calls=", ",
        around_calls=("[TOOL_CALLS][", "]"),
        is_portable=True,
        thinking=_THINKING,
        translate=JsonAfterHeader(_HEADER, is_delivered=_is_first_list),
        mark=_MARK,
        mark_rank=3,
        calls_field=_list_field,
        vllm_parser="mistral",
        vllm_reasoning_parser="mistral",
    ),
    "mistral_args": Family(
        write=lambda name, arguments: f"[TOOL_CALLS]{name}[ARGS]{as_json(arguments)}",
        between_calls="",
        thinking=_THINKING,
        translate=JsonAfterHeader(_HEADER, is_delivered=lambda header, arguments: bool(header[1])),
        calls_field=_args_field,
        vllm_parser="mistral",
        vllm_reasoning_parser="mistral",
    ),
}
