"""Rewrites each family's calls as JSON in <tool_call> tags, and says whether a server's parser would deliver them.

What is not a call stays as it is, so that it still counts as other text.
"""

import ast
import json
import re
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from grpo_recipes.chat.replies import JSON_ATTEMPTS
from grpo_recipes.core.messages import ToolSchema
from grpo_recipes.core.tool_schema import Fields, Schema

OPEN, CLOSE = "<tool_call>", "</tool_call>"
Tools = Sequence[ToolSchema]
# A field of a response template, with which transformers' `parse_response` reads calls.
Field = dict[str, Any]


class Translated(NamedTuple):
    text: str
    delivered: bool


Translator = Callable[[str, Tools], Translated]

_DECODER = json.JSONDecoder()
_UNREADABLE = (ValueError, RecursionError, KeyError, TypeError, OverflowError)
_ATTEMPT = "<tool_call "
# Python's own parser needs about a hundred times a text's size.
_LONGEST_PYTHON = 500_000
_PYTHON_TOKEN = re.compile(
    r"""(?P<string>(?P<quote>'{3}|"{3}|['"])(?:\\.|(?!(?P=quote))[^\\])*+(?P=quote)?)"""
    r"""|(?<=[\[(,])\s*+(?P<name>[^\s=(),\[\]{}'"]++)(?=\s*+[(=])|\b(?P<constant>true|false|null)\b""",
    re.DOTALL,
)
_PYTHON_CONSTANTS = {"true": "True", "false": "False", "null": "None"}
# A key of Gemma's runs to a colon. It may hold brackets and colons, or else commas.
_GEMMA_TOKEN = re.compile(r"""(?<=[{,])(?P<key>[^,{}"]{1,200}|[^:{}\[\]"]{1,200}):|"[^"]*+"|\b(?P<null>None)\b""")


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
    """transformers reads each block by `field`, unless `read` does. It passes over what `shape` must rule out."""

    opening: str
    closing: str
    shape: str
    field: Callable[[], Field]
    read: Callable[[str], list[Any]] | None = None

    def __call__(self, text: str, tools: Tools) -> Translated:
        first, *blocks = text.split(self.opening)
        pieces, delivered = [first], OPEN not in first and bool(blocks)
        for block in blocks:
            body, closed, after = block.partition(self.closing)
            is_whole = closed and re.fullmatch(self.shape, body, re.DOTALL)
            calls = self._calls(body, tools) if is_whole else []
            delivered = delivered and bool(calls) and OPEN not in after
            pieces += [_block(calls), after] if calls else [OPEN if self.opening == OPEN else _ATTEMPT, block]
        return Translated("".join(pieces), delivered)

    def _calls(self, body: str, tools: Tools) -> list[Any]:
        try:
            if self.read:
                return self.read(body)
            from transformers.utils.chat_parsing import parse_response

            template = {"start_anchor_pattern": "^", "fields": {"tool_calls": self.field()}}
            typed = [_with_plain_types(tool) for tool in tools if tool["name"] in body]
            message = parse_response(self.opening + body + self.closing, template, prefix="", tools=typed)
            return [call["function"] for call in message["tool_calls"]]
        except _UNREADABLE:
            return []


def _with_plain_types(tool: ToolSchema) -> dict[str, Any]:
    """transformers follows no reference. It reads a `number` through a float, which would change a long integer."""
    schema, properties = Schema.of(tool.get("parameters")), {}
    for form in schema.forms:
        fields = Fields(form, schema.root)
        for key in fields.declared:
            types = fields[key].types
            exact = ["integer"] if "number" in types else []
            properties[key] = {"type": [*exact, *types], "nullable": fields[key].declares_null}
    return {"name": tool["name"], "parameters": {"properties": properties}}


def pythonic(text: str, tools: Tools) -> Translated:
    bare = text.removeprefix("<|python_start|>").removesuffix("<|python_end|>")
    if not re.match(r"\[\s*+[\w.-]++\s*+\(", bare):
        return Translated(text, False)
    try:
        return Translated(_block(_python_calls(bare)), True)
    except (*_UNREADABLE, SyntaxError, MemoryError):
        return Translated(_ATTEMPT + text, False)


def _python_calls(text: str) -> list[Any]:
    """Python reads the list, as in vLLM. Meanwhile names have stand-ins, since it refuses `from` or `max-count`."""
    names: dict[str, str] = {}

    def as_python(token: re.Match[str]) -> str:
        if not token["name"]:
            return _PYTHON_CONSTANTS.get(token[0], token[0])
        stand_in = f"name_{len(names)}"
        names[stand_in] = token["name"]
        return stand_in

    if len(text) > _LONGEST_PYTHON:
        raise ValueError("too long")
    with warnings.catch_warnings(action="ignore"):
        listed = ast.parse(_PYTHON_TOKEN.sub(as_python, text), mode="eval").body
    if not isinstance(listed, ast.List):
        raise ValueError("not a list")
    calls = []
    for call in listed.elts:
        if not isinstance(call, ast.Call) or call.args:
            raise ValueError("not a call with keywords")
        arguments = {names[str(given.arg)]: ast.literal_eval(given.value) for given in call.keywords}
        if len(arguments) < len(call.keywords):
            raise ValueError("a keyword is repeated")
        calls.append({"name": names[ast.unparse(call.func)], "arguments": arguments})
    return calls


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
            r"call:[^\s{}]++\{.*\}",
            lambda: _trl_field("gemma4", string_delims=[[self.quote, self.quote]]) | patterns,
            self._read,
        )

    def _read(self, body: str) -> list[Any]:
        """transformers takes only keys that are words, and not the `None` that most of Gemma's templates write."""
        name, brace, rest = body.removeprefix("call:").partition("{")
        pieces = (brace + rest).split(self.quote)
        pieces[0::2] = [_GEMMA_TOKEN.sub(_gemma_as_json, piece) for piece in pieces[0::2]]
        pieces[1::2] = map(json.dumps, pieces[1::2])
        return [{"name": name, "arguments": json.loads("".join(pieces))}]


def _gemma_as_json(token: re.Match[str]) -> str:
    if token["key"]:
        return json.dumps(token["key"].strip()) + ":"
    return "null" if token["null"] else token[0]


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
