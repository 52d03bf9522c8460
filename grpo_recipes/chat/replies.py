"""Finds the answer in a normal reply, in linear time."""

import json
import re
from typing import Any

from grpo_recipes.chat.families import FAMILIES
from grpo_recipes.chat.markdown import fenced_blocks
from grpo_recipes.chat.translation import JSON_ATTEMPTS
from grpo_recipes.core.example import Example

# How a block of thinking opens and closes, in any family.
THINKING = dict(family.thinking for family in FAMILIES.values())
# What gpt-oss writes before its next message, and before its answer.
_FINAL_CHANNEL = re.compile(r"\A(?:<\|start\|>assistant)?(?:<\|channel\|>final<\|message\|>)?")


def _reject_constant(name: str) -> None:
    raise ValueError(f"{name} is not JSON")


STRICT_JSON = json.JSONDecoder(parse_constant=_reject_constant)


def gold(example: Example, *keys: str) -> dict[str, Any] | None:
    """The answer, if it is an object with one of these keys. That is how a reward knows its rows."""
    answer = example.answer
    return answer if isinstance(answer, dict) and any(key in answer for key in keys) else None


def after_thinking(completion: str) -> str | None:
    """None while the model is still thinking. Indentation is kept, since code needs it."""
    start = completion.lstrip()
    opening = next(filter(start.startswith, THINKING), None)
    if opening:
        _, closed, completion = completion.partition(THINKING[opening])
        if not closed:
            return None
    return _FINAL_CHANNEL.sub("", completion)


def request_of(example: Example) -> str:
    return "\n".join(message["content"] for message in example.messages if message["role"] == "user")


def find_json(completion: str) -> str | None:
    """The text of the reply's JSON. A later object with one of the same keys corrects it."""
    text = after_thinking(completion) or ""
    found = _first_choice(text)
    if not (found and found.startswith("{")):
        return found
    _, is_there, rest = text.rpartition(found)
    if not is_there:  # A block in a list or a quotation has lost its indentation.
        return found
    keys = json.loads(found).keys()
    later = [rest[start:end] for start, end in json_objects(rest)]
    return next((other for other in reversed(later) if keys & json.loads(other).keys()), found)


def _first_choice(text: str) -> str | None:
    """The whole reply, its last fenced block, or the first object or list among other text."""
    whole = text.strip()
    if _value_end(whole, 0) == len(whole):
        return whole
    text = (fenced_blocks(text, "json[c5]?") or [text])[-1].strip()
    if _value_end(text, 0) == len(text):
        return text
    # Only the first of each is tried, and the longer wins: prose has its [1], and a broken value its sound pieces.
    found = []
    for start in sorted(position for position in (text.find("{"), text.find("[")) if position >= 0):
        end = _value_end(text, start)
        if end:
            found.append(text[start:end])
        elif text[start] == "{" or text[start + 1 :].lstrip().startswith(("{", '"')):
            break
    return max(found, key=len, default=None)


def json_objects(text: str) -> list[tuple[int, int]]:
    """Where the first few outermost objects begin and end."""
    spans = []
    position = 0
    for _ in range(JSON_ATTEMPTS):
        start = text.find("{", position)
        if start < 0:
            break
        end = _value_end(text, start)
        if end:
            spans.append((start, end))
        position = end or start + 1
    return spans


def _value_end(text: str, start: int) -> int | None:
    try:
        return STRICT_JSON.raw_decode(text, start)[1]
    except (ValueError, RecursionError):
        return None
