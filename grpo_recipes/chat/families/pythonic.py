"""Llama 4: [F(K=V)]"""

import ast
import re
import warnings
from typing import Any

from pydantic import JsonValue

from grpo_recipes.chat.family import Family, as_json
from grpo_recipes.chat.translation import ATTEMPT, UNREADABLE, Field, Tools, Translated, tagged
from grpo_recipes.core.messages import JsonObject

# Python's own parser needs about a hundred times a text's size.
_LONGEST_PYTHON = 500_000
_PYTHON_TOKEN = re.compile(
    r"""(?P<string>(?P<quote>'{3}|"{3}|['"])(?:\\.|(?!(?P=quote))[^\\])*+(?P=quote)?)"""
    r"""|(?<=[\[(,])\s*+(?P<name>[^\s=(),\[\]{}'"]++)(?=\s*+[(=])|\b(?P<constant>true|false|null)\b""",
    re.DOTALL,
)
_PYTHON_CONSTANTS = {"true": "True", "false": "False", "null": "None"}


def _write(name: str, arguments: JsonObject) -> str:
    keywords = ", ".join(f"{key}={_written(value)}" for key, value in arguments.items())
    return f"{name}({keywords})"


def _written(value: JsonValue) -> str:
    if isinstance(value, dict):
        return "{" + ", ".join(f"{as_json(key)}: {_written(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list):
        return f"[{', '.join(map(_written, value))}]"
    return as_json(value) if isinstance(value, str) else repr(value)


def _translate(text: str, tools: Tools) -> Translated:
    bare = text.removeprefix("<|python_start|>").removesuffix("<|python_end|>")
    if not re.match(r"\[\s*+[\w.-]++\s*+\(", bare):
        return Translated(text, False)
    try:
        return Translated(tagged(_python_calls(bare)), True)
    except (*UNREADABLE, SyntaxError, MemoryError):
        return Translated(ATTEMPT + text, False)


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


def _calls_field(end: str) -> Field:
    return {
        "open_pattern": r"(?=\[\s*[\w.-]+\()",
        "content": "python-call-list",
        "transform_each": True,
        "transform": {"type": "function", "function": {"name": "{name}", "arguments": "{arguments}"}},
        "close_pattern": end,
    }


SYNTAXES = {
    "pythonic": Family(
        write=_write,
        between_calls=", ",
        around_calls=("[", "]"),
        translate=_translate,
        calls_field=_calls_field,
        vllm_parser="llama4_pythonic",
    )
}
