"""Finds the answer in a normal reply, in linear time."""

import json
import re
from collections.abc import Collection
from typing import Any

from grpo_recipes.core.example import Example

_FENCE = re.compile(r"```(?:([\w+-]{0,20})[ \t]{0,20}\r?\n|(sql|json|xml|python) )?", re.IGNORECASE)
_CLOSING = re.compile(r"^[ \t]{0,20}```|```[ \t\r]{0,20}$", re.MULTILINE)


def _reject_constant(name: str) -> None:
    raise ValueError(f"{name} is not JSON")


STRICT_JSON = json.JSONDecoder(parse_constant=_reject_constant)


def gold(example: Example, *keys: str) -> dict[str, Any] | None:
    """The answer, if it is an object with one of these keys. That is how a reward knows its rows."""
    answer = example.answer
    return answer if isinstance(answer, dict) and any(key in answer for key in keys) else None


def after_thinking(completion: str) -> str | None:
    """None while the model is still thinking. Indentation is kept, since code needs it."""
    if not completion.lstrip().startswith("<think>"):
        return completion
    _, closed, answer = completion.partition("</think>")
    return answer if closed else None


def fenced_blocks(text: str, languages: Collection[str]) -> list[str]:
    """Those that name one of the languages, or else those that name none. The last may be left open."""
    named, bare, position = [], [], 0
    while opening := _FENCE.search(text, position):
        closing = _CLOSING.search(text, opening.end())
        end, position = closing.span() if closing else (len(text), len(text))
        language, block = (opening[1] or opening[2] or "").lower(), text[opening.end() : end]
        if block.strip() and language in languages:
            named.append(block)
        elif block.strip() and not language:
            bare.append(block)
    return named or bare


def find_json(completion: str) -> str | None:
    """The text of the last fenced block, of the whole reply, or of the first object or list among other text."""
    text = after_thinking(completion) or ""
    if _value_end(whole := text.strip(), 0) == len(whole):
        return whole
    text = (fenced_blocks(text, ["json"]) or [text])[-1].strip()
    if _value_end(text, 0) == len(text):
        return text
    # Only the first of each is tried, and the longer wins: prose has its [1], and a broken value its sound pieces.
    found = []
    for start in sorted(position for position in (text.find("{"), text.find("[")) if position >= 0):
        if end := _value_end(text, start):
            found.append(text[start:end])
        elif text[start] == "{" or text[start + 1 :].lstrip().startswith(("{", '"')):
            break
    return max(found, key=len, default=None)


def _value_end(text: str, start: int) -> int | None:
    try:
        return STRICT_JSON.raw_decode(text, start)[1]
    except (ValueError, RecursionError):
        return None
