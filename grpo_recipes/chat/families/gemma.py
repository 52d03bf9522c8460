"""Gemma 4 and FunctionGemma: call:F{K:V}, each between marks of its own."""

import json
import re
from dataclasses import dataclass
from functools import partial
from typing import Any

from pydantic import JsonValue

from grpo_recipes.chat.family import Family, as_json, trl_calls_field
from grpo_recipes.chat.translation import Blocks, Field, Tools
from grpo_recipes.core.messages import JsonObject

_SHAPE = r"call:[^\s{}]++\{.*\}"
# A key runs to a colon. It may hold brackets and colons, or else commas.
_TOKEN = re.compile(r"""(?<=[{,])(?P<key>[^,{}"]{1,200}|[^:{}\[\]"]{1,200}):|"[^"]*+"|\b(?P<null>None)\b""")


@dataclass(frozen=True)
class _Marks:
    opening: str
    closing: str
    quote: str

    def write(self, name: str, arguments: JsonObject, null: str = "null") -> str:
        return f"{self.opening}call:{name}{self._written(arguments, null)}{self.closing}"

    def _written(self, value: JsonValue, null: str) -> str:
        if value is None:
            return null
        if isinstance(value, dict):
            pairs = [f"{key}:{self._written(value[key], null)}" for key in sorted(value, key=str.lower)]
            return "{" + ",".join(pairs) + "}"
        if isinstance(value, list):
            return "[" + ",".join(self._written(item, null) for item in value) + "]"
        return f"{self.quote}{value}{self.quote}" if isinstance(value, str) else as_json(value)

    def read(self, body: str, tools: Tools) -> list[Any]:
        """transformers takes only keys that are words, and not the `None` that most of Gemma's templates write."""
        name, brace, rest = body.removeprefix("call:").partition("{")
        pieces = (brace + rest).split(self.quote)
        pieces[0::2] = [_TOKEN.sub(_token_as_json, piece) for piece in pieces[0::2]]
        pieces[1::2] = map(json.dumps, pieces[1::2])
        return [{"name": name, "arguments": json.loads("".join(pieces))}]

    def calls_field(self, end: str) -> Field:
        # TRL's pattern takes no name with a dot or a hyphen.
        return trl_calls_field("gemma4", string_delims=[[self.quote, self.quote]]) | {
            "open_pattern": re.escape(self.opening) + r"call:(?P<name>[\w.-]+)",
            "close_pattern": re.escape(self.closing) + r"\s*",
        }


def _token_as_json(token: re.Match[str]) -> str:
    if token["key"]:
        return json.dumps(token["key"].strip()) + ":"
    return "null" if token["null"] else token[0]


def _family(name: str, marks: _Marks, **differences: Any) -> Family:
    return Family(
        write=marks.write,
        write_respelled=partial(marks.write, null="None"),
        between_calls="",
        translate=Blocks(marks.opening, marks.closing, _SHAPE, marks.read),
        mark=re.escape(marks.opening),
        calls_field=marks.calls_field,
        vllm_parser=name,
        ollama_renderer=name,
        **differences,
    )


SYNTAXES = {
    "gemma4": _family(
        "gemma4",
        _Marks("<|tool_call>", "<tool_call|>", '<|"|>'),
        after_calls="<|tool_response>",
        thinking=("<|channel>thought", "<channel|>"),
        mark_rank=5,
        vllm_reasoning_parser="gemma4",
    ),
    "functiongemma": _family(
        "functiongemma",
        _Marks("<start_function_call>", "<end_function_call>", "<escape>"),
        after_calls="<start_function_response>",
        mark_rank=6,
    ),
}
