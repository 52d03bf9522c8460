"""What the families' readers share. A reader rewrites its family's calls as JSON in <tool_call> tags.

What is not a call stays as it is, so that it still counts as other text.
"""

import json
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from grpo_recipes.core.messages import ToolSchema
from grpo_recipes.core.tool_schema import Fields, Schema

OPEN, CLOSE = "<tool_call>", "</tool_call>"
# Stands for a call that could not be read, which is still an attempt at one.
ATTEMPT = "<tool_call "
# Each failed attempt may scan the whole text, so a fixed number of them keeps a search linear.
JSON_ATTEMPTS = 8
UNREADABLE = (ValueError, RecursionError, KeyError, TypeError, OverflowError)
_DECODER = json.JSONDecoder()

Tools = Sequence[ToolSchema]
# A field of a response template, with which transformers' `parse_response` reads calls.
Field = dict[str, Any]


class Translated(NamedTuple):
    """`delivered` says that a server's parser would hand the calls over as such."""

    text: str
    delivered: bool


Translator = Callable[[str, Tools], Translated]


@dataclass(frozen=True)
class JsonAfterHeader:
    """JSON follows each match of `header`. If the match holds a name, that JSON is the arguments alone."""

    header: str
    is_delivered: Callable[[re.Match[str], Any], bool]
    trailer: str = r"\s*(?:</function>|;|<\|eom_id\|>)?\s*"
    marks: str = r"\[TOOL_CALLS\]|<\|python_tag\|>|<function="

    def __call__(self, text: str, tools: Tools) -> Translated:
        header, trailer = re.compile(self.header), re.compile(self.trailer)
        pieces = []
        delivered = True
        done = position = failures = 0
        while failures < JSON_ATTEMPTS:
            start = header.search(text, position)
            if not start:
                break
            try:
                value, end = _DECODER.raw_decode(text, start.end())
                block = tagged(_calls_after(start, value))
            except UNREADABLE:
                failures += 1
                position = start.end() + 1
                continue
            words = text[done : start.start()]
            delivered = delivered and self.is_delivered(start, value) and OPEN not in words
            pieces += [words, block]
            done = position = trailer.match(text, end).end()  # type: ignore[union-attr]
        rest = re.sub(self.marks, ATTEMPT, text[done:])
        return Translated("".join(pieces) + rest, delivered and bool(pieces) and not failures and OPEN not in rest)


def _calls_after(header: re.Match[str], value: Any) -> list[Any]:
    name = next(filter(None, header.groups()), None)
    if name:
        return [{"name": name, "arguments": value}]
    return value if isinstance(value, list) else [value]


@dataclass(frozen=True)
class Blocks:
    """Each call stands between `opening` and `closing`. What is between them must match `shape`, and is `read`."""

    opening: str
    closing: str
    shape: str
    read: Callable[[str, Tools], list[Any]]

    def __call__(self, text: str, tools: Tools) -> Translated:
        first, *blocks = text.split(self.opening)
        pieces = [first]
        delivered = OPEN not in first and bool(blocks)
        for block in blocks:
            body, closed, after = block.partition(self.closing)
            calls = self._calls(body, tools) if closed else []
            delivered = delivered and bool(calls) and OPEN not in after
            if calls:
                pieces += [tagged(calls), after]
            else:
                pieces += [OPEN if self.opening == OPEN else ATTEMPT, block]
        return Translated("".join(pieces), delivered)

    def _calls(self, body: str, tools: Tools) -> list[Any]:
        if not re.fullmatch(self.shape, body, re.DOTALL):
            return []
        try:
            return self.read(body, tools)
        except UNREADABLE:
            return []


def read_by_transformers(field: Field, body: str, tools: Tools) -> list[Any]:
    """The call in one <tool_call> block. transformers passes over what it cannot read, so check the shape first."""
    from transformers.utils.chat_parsing import parse_response

    template = {"start_anchor_pattern": "^", "fields": {"tool_calls": field}}
    typed = [_with_plain_types(tool) for tool in tools if tool["name"] in body]
    message = parse_response(OPEN + body + CLOSE, template, prefix="", tools=typed)
    return [call["function"] for call in message["tool_calls"]]


def _with_plain_types(tool: ToolSchema) -> dict[str, Any]:
    """transformers follows no reference. It reads a `number` through a float, which would change a long integer."""
    schema = Schema.of(tool.get("parameters"))
    properties = {}
    for form in schema.forms:
        fields = Fields(form, schema.root)
        for key in fields.declared:
            types = fields[key].types
            exact = ["integer"] if "number" in types else []
            properties[key] = {"type": [*exact, *types], "nullable": fields[key].declares_null}
    return {"name": tool["name"], "parameters": {"properties": properties}}


def tagged(calls: list[Any]) -> str:
    plain = [{"name": call["name"], "arguments": call.get("parameters", call.get("arguments", {}))} for call in calls]
    return OPEN + json.dumps(plain) + CLOSE
