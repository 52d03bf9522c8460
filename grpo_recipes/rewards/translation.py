"""Rewrites each family's calls as JSON in <tool_call> tags, and says whether a server's parser would deliver them.

What is not a call stays as it is, so that it still counts as other text.
"""

import json
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from grpo_recipes.core.messages import ToolSchema
from grpo_recipes.rewards.replies import JSON_ATTEMPTS

OPEN, CLOSE = "<tool_call>", "</tool_call>"
Tools = Sequence[ToolSchema]
# A field of a response template, with which transformers' `parse_response` reads calls.
Field = dict[str, Any]


class Translated(NamedTuple):
    text: str
    delivered: bool


Translator = Callable[[str, Tools], Translated]

_DECODER = json.JSONDecoder()
_UNREADABLE = (ValueError, RecursionError, KeyError, TypeError)
_ATTEMPT = "<tool_call "


def hermes(text: str, tools: Tools) -> Translated:
    """One block that is not one object with a name and arguments makes the whole reply text."""
    *blocks, rest = text.split(CLOSE)
    try:
        calls = [json.loads(block.partition(OPEN)[2]) for block in blocks if OPEN in block]
        whole = [isinstance(call["name"], str) and isinstance(call["arguments"], dict) for call in calls]
    except _UNREADABLE:
        return Translated(text, False)
    return Translated(text, _all(whole) and OPEN not in rest)


@dataclass(frozen=True)
class JsonAfterHeader:
    """JSON follows each match of `header`. If the match holds a name, that JSON is the arguments alone."""

    header: str
    is_delivered: Callable[[re.Match[str], Any], bool]
    trailer: str = r"\s*(?:</function>|;|<\|eom_id\|>)?\s*"
    marks: str = r"\[TOOL_CALLS\]|<\|python_tag\|>|<function="

    def __call__(self, text: str, tools: Tools) -> Translated:
        header, trailer = re.compile(self.header), re.compile(self.trailer)
        pieces, delivered, done, position, failures = [], list[bool](), 0, 0, 0
        while failures < JSON_ATTEMPTS and (start := header.search(text, position)):
            try:
                value, end = _DECODER.raw_decode(text, start.end())
                name = next(filter(None, start.groups()), None)
                calls = [{"name": name, "arguments": value}] if name else value if type(value) is list else [value]
                block = _block(calls)
            except _UNREADABLE:
                failures, position = failures + 1, start.end() + 1
                continue
            delivered.append(self.is_delivered(start, value) and OPEN not in text[done : start.start()])
            pieces += [text[done : start.start()], block]
            done = position = trailer.match(text, end).end()  # type: ignore[union-attr]
        # A call that could not be read is still an attempt at one.
        rest = re.sub(self.marks, _ATTEMPT, text[done:])
        return Translated("".join(pieces) + rest, _all(delivered) and not failures and OPEN not in rest)


@dataclass(frozen=True)
class Blocks:
    """transformers reads each block. It passes over what it does not expect there, so `shape` must match too."""

    opening: str
    closing: str
    shape: str
    field: Callable[[], Field]

    def __call__(self, text: str, tools: Tools) -> Translated:
        first, *blocks = text.split(self.opening)
        pieces, delivered = [first], OPEN not in first and bool(blocks)
        for block in blocks:
            body, closed, after = block.partition(self.closing)
            is_whole = closed and re.fullmatch(self.shape, body, re.DOTALL)
            calls = _parsed(self.opening + body + closed, self.field(), tools) if is_whole else []
            delivered = delivered and bool(calls) and OPEN not in after
            pieces += [_block(calls), after] if calls else [OPEN if self.opening == OPEN else _ATTEMPT, block]
        return Translated("".join(pieces), delivered)


def pythonic(text: str, tools: Tools) -> Translated:
    bare = text.removeprefix("<|python_start|>").removesuffix("<|python_end|>")
    if not re.match(PYTHONIC_FIELD["open_pattern"], bare):
        return Translated(text, False)
    calls = _parsed(bare, PYTHONIC_FIELD, ())
    return Translated(_block(calls) if calls else _ATTEMPT + text, bool(calls))


def _parsed(text: str, field: Field, tools: Tools) -> list[Any]:
    from transformers.utils.chat_parsing import parse_response

    template = {"start_anchor_pattern": "^", "fields": {"tool_calls": field}}
    try:
        return [call["function"] for call in parse_response(text, template, prefix="", tools=tools)["tool_calls"]]
    except _UNREADABLE:
        return []


def _block(calls: list[Any]) -> str:
    plain = [{"name": call["name"], "arguments": call.get("parameters", call.get("arguments", {}))} for call in calls]
    return OPEN + json.dumps(plain) + CLOSE


def _all(flags: list[bool]) -> bool:
    return bool(flags) and all(flags)


def _trl_field(template: str, **content_args: object) -> Field:
    from trl import chat_template_utils

    field = getattr(chat_template_utils, f"{template}_template")["fields"]["tool_calls"]
    return field | {"content_args": field["content_args"] | content_args}


class GemmaMarks(NamedTuple):
    opening: str
    closing: str
    quote: str

    def blocks(self) -> Blocks:
        # TRL's pattern takes no name with a dot or a hyphen.
        patterns = {
            "open_pattern": re.escape(self.opening) + r"call:(?P<name>[\w.-]+)",
            "close_pattern": re.escape(self.closing) + r"\s*",
        }
        return Blocks(
            self.opening,
            self.closing,
            r"call:[\w.-]++\{.*\}",
            lambda: _trl_field("gemma4", string_delims=[[self.quote, self.quote]]) | patterns,
        )


GEMMA4 = GemmaMarks("<|tool_call>", "<tool_call|>", '<|"|>')
FUNCTIONGEMMA = GemmaMarks("<start_function_call>", "<end_function_call>", "<escape>")
PYTHONIC_FIELD: Field = {
    "open_pattern": r"(?=\[\s*[\w.-]+\()",
    "content": "python-call-list",
    "transform_each": True,
    "transform": {"type": "function", "function": {"name": "{name}", "arguments": "{arguments}"}},
}
_MISTRAL = r"\[TOOL_CALLS\]\s{0,8}(?:([^\s\[{]{1,200})(?:\[CALL_ID\]\w{1,64})?(?:\[ARGS\])?)?"
_TOOL, _CHANNEL = r"to=functions\.([^\s<]{1,200})", r"<\|channel\|>commentary"
_VERBATIM = {"name": "text", "args": {"strip": False}}

gemma4, functiongemma = GEMMA4.blocks(), FUNCTIONGEMMA.blocks()
qwen3_coder = Blocks(
    OPEN,
    CLOSE,
    r"\s*+<function=[^\n>]++>\s*+(?>(?:<parameter=[^\n>]++>(?:(?!<parameter=).)*?</parameter>\s*+))*+</function>\s*+",
    # As in vLLM, a value loses only the line breaks around it. TRL's pattern would strip its indentation.
    lambda: _trl_field(
        "qwen3_5", tag_pattern=r"<parameter=(?P<key>[^>\n]+)>\n?(?P<value>.*?)\n?</parameter>", value_parser=_VERBATIM
    ),
)
glm = Blocks(
    OPEN,
    CLOSE,
    r"[^\s<{\[]++\s*+(?>(?:<arg_key>[^<]++</arg_key>\s*+<arg_value>.*?</arg_value>\s*+))*+",
    lambda: _trl_field("glm4moe", value_parser=_VERBATIM),
)
llama = JsonAfterHeader(
    r'(?:<\|python_tag\|>\s{0,8})?(?=\{\s{0,64}"(?:name|type|parameters)")|<function=([^>\s]{1,200})>',
    lambda header, call: not header[1] and ("parameters" in call or "arguments" in call),
)
mistral_list = JsonAfterHeader(
    _MISTRAL,
    lambda header, calls: (
        not header[1]
        and type(calls) is list
        and all("arguments" in call for call in calls)
        and header.start() == header.string.find("[TOOL_CALLS]")
    ),
)
mistral_args = JsonAfterHeader(_MISTRAL, lambda header, arguments: bool(header[1]))
# The tool may stand before the channel or after it. TRL's template knows only the first.
gpt_oss = JsonAfterHeader(
    rf"(?:{_TOOL} ?{_CHANNEL}|{_CHANNEL} {_TOOL}) ?(?:(?:<\|constrain\|>)?json)?<\|message\|>\s*",
    lambda header, arguments: True,
    trailer=r"\s*(?:<\|call\|>|<\|end\|>)?(?:<\|start\|>assistant)?\s*",
    marks=r"to=functions\.",
)
