"""SmolLM3, Qwen2.5 and Qwen3: <tool_call>{"name": F, "arguments": {…}}</tool_call>"""

import json
from dataclasses import replace

from grpo_recipes.chat.family import Family, as_json, trl_calls_field
from grpo_recipes.chat.translation import CLOSE, OPEN, UNREADABLE, Tools, Translated
from grpo_recipes.core.messages import JsonObject

# Servers end the block at the first closing tag, even within a string.
_ESCAPE = (CLOSE, "<\\/tool_call>")


def _write(name: str, arguments: JsonObject) -> str:
    text = as_json({"name": name, "arguments": arguments}).replace(*_ESCAPE)
    return f"{OPEN}\n{text}\n{CLOSE}"


def _write_on_one_line(name: str, arguments: JsonObject) -> str:
    return OPEN + as_json({"name": name, "arguments": arguments}) + CLOSE


def _translate(text: str, tools: Tools) -> Translated:
    """One block that is not one object with a name and arguments makes the whole reply text."""
    *blocks, rest = text.split(CLOSE)
    try:
        calls = [json.loads(block.partition(OPEN)[2]) for block in blocks if OPEN in block]
        are_whole = all(isinstance(call["name"], str) and isinstance(call["arguments"], dict) for call in calls)
    except UNREADABLE:
        return Translated(text, False)
    return Translated(text, bool(calls) and are_whole and OPEN not in rest)


_HERMES = Family(
    write=_write,
    is_portable=True,
    escapes=(_ESCAPE,),
    translate=_translate,
    calls_field=lambda end: trl_calls_field("qwen3"),
    vllm_parser="hermes",
)
SYNTAXES = {"hermes": _HERMES, "tagged": replace(_HERMES, write=_write_on_one_line, escapes=())}
