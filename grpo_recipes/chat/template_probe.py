"""Finds out what a chat template does with tools and calls, by rendering some."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from jinja2 import TemplateError

from grpo_recipes.chat.families import FAMILIES, Syntax, write_calls
from grpo_recipes.chat.forms import as_functions, calling, with_call_ids
from grpo_recipes.core.messages import FunctionCall, Message, ToolSchema

# A template is a program, and meets what it does not expect with any of these.
TEMPLATE_ERRORS = (TemplateError, TypeError, ValueError)
PROBE_CALL: FunctionCall = {"name": "probe_tool", "arguments": {"probe_key": "A-MARK"}}
PROBE_TOOL: ToolSchema = {
    "name": "probe_tool",
    "description": "D-MARK",
    "parameters": {
        "type": "object",
        "properties": {"probe_key": {"type": "string", "description": "Any text."}},
        "required": ["probe_key"],
    },
}
_CONSTANTS_CALL: FunctionCall = {"name": "probe_tool", "arguments": {"a": True, "b": None}}
_TOOL_WITH_REFERENCE: ToolSchema = PROBE_TOOL | {
    "parameters": {
        "type": "object",
        "properties": {"probe_key": {"$ref": "#/$defs/Probe"}},
        "$defs": {"Probe": {"type": "string", "enum": ["R-MARK"]}},
    }
}
_HERMES_EXPLAINED = re.compile(r'<tool_call>\s*\{"name": [^\n]*"arguments": ')
_QUESTION: Message = {"role": "user", "content": "?"}


@dataclass(frozen=True)
class TemplateTraits:
    """`syntax` is None if the template drops calls, or writes them in a way that we cannot read.

    `respells` says that it spells `true` and `null` in the other way that its family has. `asks_for` is the syntax
    in which it wants calls: SmolLM3's template explains one beside its tools, and yet drops the calls in a history.
    """

    shows_system: bool
    shows_tools: bool
    shows_references: bool
    syntax: Syntax | None
    asks_for: Syntax | None
    respells: bool


def probe_template(apply: Callable[[list[Any], list[Any] | None], str]) -> TemplateTraits:
    def rendered(*messages: Message, tools: list[Any] | None = None) -> str:
        try:
            return apply(with_call_ids(messages), tools)
        except TEMPLATE_ERRORS:
            return ""

    tools = as_functions([PROBE_TOOL])
    history = rendered(_QUESTION, calling([PROBE_CALL]), {"role": "tool", "content": "T-MARK"}, tools=tools)
    syntax = _syntax_in(history) if "T-MARK" in history else None
    constants = rendered(_QUESTION, calling([_CONSTANTS_CALL]), {"role": "tool", "content": "T-MARK"}, tools=tools)
    with_tools = rendered(_QUESTION, tools=tools)
    return TemplateTraits(
        shows_system="S-MARK" in rendered({"role": "system", "content": "S-MARK"}, _QUESTION),
        shows_tools="probe_tool" in with_tools,
        shows_references="R-MARK" in rendered(_QUESTION, tools=as_functions([_TOOL_WITH_REFERENCE])),
        syntax=syntax,
        asks_for=syntax or ("hermes" if _HERMES_EXPLAINED.search(with_tools) else None),
        respells=write_calls([_CONSTANTS_CALL], syntax or "auto", respelled=True) in constants,
    )


def _syntax_in(text: str) -> Syntax | None:
    """Failing an exact match, white space may differ, and so may what follows the arguments, such as an id."""
    written = {syntax: write_calls([PROBE_CALL], syntax) for syntax in FAMILIES}
    exact = (syntax for syntax, call in written.items() if call in text)
    near = (syntax for syntax, call in written.items() if _dense(call.partition("A-MARK")[0]) in _dense(text))
    return next(exact, None) or next(near, None)


def _dense(text: str) -> str:
    return re.sub(r"\s|\[CALL_ID\]\w+", "", text)
