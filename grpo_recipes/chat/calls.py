"""Reads tool calls out of a completion, in linear time, without ever raising."""

import functools
import json
import re
import unicodedata
from collections.abc import Hashable
from dataclasses import dataclass

from pydantic import JsonValue

from grpo_recipes.chat.families import Syntax, family_of
from grpo_recipes.chat.replies import STRICT_JSON, after_thinking
from grpo_recipes.chat.translation import CLOSE, JSON_ATTEMPTS, OPEN, Tools
from grpo_recipes.core.messages import JsonObject

MAX_DEPTH = 64
_BLANK = re.compile(r"\s*")
_CALL_START = re.compile(r'\{\s{0,64}"(?:name|arguments)"')


@dataclass(frozen=True)
class Call:
    name: str
    arguments: JsonObject
    # The arguments as `comparable` gives them.
    values: dict[str, Hashable]

    @property
    def identity(self) -> Hashable:
        return self.name, frozenset(self.values.items())


@dataclass(frozen=True)
class Reply:
    """`text` is what follows a leading thinking block. `clean` means that it holds valid calls and nothing else.

    `delivered` means that a server would hand the calls over as such, and not as text.
    """

    text: str
    calls: tuple[Call, ...] = ()
    clean: bool = False
    tagged: bool = False
    still_thinking: bool = False
    delivered: bool = False


def parse_reply(completion: str, syntax: Syntax = "tagged", tools: Tools = ()) -> Reply:
    needed = tools if family_of(syntax).needs_types else ()
    return _parse_reply(completion, syntax, json.dumps(needed))


@functools.lru_cache(maxsize=4)  # Each reward term and the judge ask about the same completion in turn.
def _parse_reply(completion: str, syntax: Syntax, tools: str) -> Reply:
    answer = after_thinking(completion)
    if answer is None:
        return Reply(completion.strip(), still_thinking=True)
    text, delivered = family_of(syntax).translate(answer.strip(), json.loads(tools))
    bare = _whole_json_calls(text)
    if bare:
        return Reply(text, tuple(bare), clean=True)
    tagged, clean = _tagged_calls(text)
    if tagged:
        return Reply(text, tuple(tagged), clean=clean, tagged=True, delivered=delivered)
    return Reply(text, tuple(_loose_calls(text)))


def as_calls(value: object) -> list[Call] | None:
    """One call or a list of them; None unless every item is valid."""
    calls = []
    for item in value if isinstance(value, list) else [value]:
        if not isinstance(item, dict):
            return None
        name, arguments = item.get("name"), item.get("arguments", {})
        if not (isinstance(name, str) and name and isinstance(arguments, dict)):
            return None
        try:
            calls.append(Call(name, arguments, {key: comparable(value) for key, value in arguments.items()}))
        except RecursionError:
            return None
    return calls or None


def comparable(value: JsonValue, depth: int = 1) -> Hashable:
    """5 equals 5.0 and a letter equals its decomposed form, while true is not 1 and "5" is not 5."""
    if depth > MAX_DEPTH:
        raise RecursionError
    if isinstance(value, str):
        return unicodedata.normalize("NFC", value)
    if isinstance(value, dict):
        return frozenset((comparable(key), comparable(child, depth + 1)) for key, child in value.items())
    if isinstance(value, list):
        return tuple(comparable(child, depth + 1) for child in value)
    return (bool, value) if isinstance(value, bool) else value


def _skip_blank(text: str, position: int) -> int:
    return _BLANK.match(text, position).end()  # type: ignore[union-attr]


def _json_calls(text: str, start: int) -> tuple[list[Call] | None, int]:
    try:
        value, end = STRICT_JSON.raw_decode(text, _skip_blank(text, start))
    except (ValueError, RecursionError):
        return None, start
    return as_calls(value), _skip_blank(text, end)


def _whole_json_calls(text: str) -> list[Call] | None:
    calls, end = _json_calls(text, 0)
    return calls if end == len(text) else None


def _tagged_calls(text: str) -> tuple[list[Call], bool]:
    """Lets the JSON decide where a block ends, so a string may hold the tags. After a bad block, the tags decide."""
    calls: list[Call] = []
    position = 0
    clean = True
    opening = text.find(OPEN)
    while opening >= 0:
        block, end = _json_calls(text, opening + len(OPEN))
        if not block or not text.startswith(CLOSE, end):
            return calls + _calls_between_tags(text[opening:]), False
        calls += block
        clean = clean and not text[position:opening].strip()
        position = end + len(CLOSE)
        opening = text.find(OPEN, position)
    return calls, clean and position == len(text)


def _calls_between_tags(text: str) -> list[Call]:
    calls: list[Call] = []
    for piece in text.split(OPEN):
        body, closed, _ = piece.partition(CLOSE)
        if closed:
            calls += _whole_json_calls(body) or []
    return calls


def _loose_calls(text: str) -> list[Call]:
    """Untagged calls among other text, as in a code fence or a block that is never closed."""
    calls: list[Call] = []
    position = failures = 0
    while failures < JSON_ATTEMPTS:
        start = _CALL_START.search(text, position)
        if not start:
            break
        found, end = _json_calls(text, start.start())
        if found:
            calls += found
        else:
            failures += 1
        position = max(end, start.end())
    return calls
