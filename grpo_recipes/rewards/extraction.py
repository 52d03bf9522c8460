"""`reward=extraction`: every field must match. docs/rewards.md states the normalisation."""

import itertools
import json
import re
from collections import Counter
from collections.abc import Hashable, Iterator
from decimal import Decimal

from grpo_recipes.chat.replies import after_thinking, find_json, gold, json_objects
from grpo_recipes.core.example import Example
from grpo_recipes.core.verdict import Verdict
from grpo_recipes.rewards.text import normalised, side_by_side

_DOTTED = re.compile(r"\d+\.\d+", re.ASCII)
Field = tuple[tuple[str, ...], Hashable]


class Dotted(Decimal):
    """Text such as "1.10", which may be a version. It equals the number 1.1, but not the text "1.1"."""

    __hash__ = Decimal.__hash__

    def __eq__(self, other: object) -> bool:
        return str(self) == str(other) if isinstance(other, Dotted) else super().__eq__(other)


class Extraction:
    def __call__(self, completion: str, example: Example) -> Verdict | None:
        answer = gold(example, "fields")
        if not answer:
            return None
        try:
            given = _given(find_json(completion) or "null")
            if given is not None and _is_hedged(after_thinking(completion) or ""):
                return Verdict(False, mistake="many_answers")
        except (RecursionError, ArithmeticError):
            given = None
        if given is None:
            return Verdict(False, mistake="malformed")
        wanted = set(_fields(answer["fields"]))
        if given == wanted:
            return Verdict(True)
        mistake = "wrong_values" if dict(given).keys() == dict(wanted).keys() else "wrong_fields"
        return Verdict(False, mistake=mistake, credit=2 * len(given & wanted) / (len(given) + len(wanted)))

    def write_answer(self, example: Example) -> str | None:
        answer = gold(example, "fields")
        return json.dumps(answer["fields"], ensure_ascii=False) if answer else None


def _given(text: str) -> set[Field] | None:
    """A key that comes twice gives two fields, of which one is then wrong."""

    def numbered_keys(pairs: list[tuple[str, object]]) -> dict[str, object]:
        return {f"{number}:{key}": value for number, (key, value) in enumerate(pairs)}

    found = json.loads(text, object_pairs_hook=numbered_keys, parse_float=Decimal)
    return set(_fields(found, numbered=True)) if isinstance(found, dict) else None


def _is_hedged(text: str) -> bool:
    objects = [(span, dict(_given(text[slice(*span)]) or ())) for span in json_objects(text)]
    return any(
        any(second.get(key, value) != value for key, value in first.items()) and side_by_side(text[end:start])
        for ((_, end), first), ((start, _), second) in itertools.pairwise(objects)
    )


def _fields(value: object, path: tuple[str, ...] = (), numbered: bool = False) -> Iterator[Field]:
    """A nested object's fields count one by one. An empty field is the same as one that is left out."""
    if isinstance(value, dict):
        for key, child in value.items():
            name = key.partition(":")[2] if numbered else key
            yield from _fields(child, (*path, re.sub(r"[\s_-]+", "_", name.strip().casefold())), numbered)
    elif isinstance(value, list):
        items = [frozenset(_fields(item, (), numbered)) for item in value]
        if _is_numeric(value):
            yield path, tuple(items)
        elif any(items):
            yield path, frozenset(Counter(filter(None, items)).items())
    elif _DOTTED.fullmatch(str(value).strip()) and (isinstance(value, str) or "version" in "".join(path[-1:])):
        yield path, Dotted(str(value))
    elif isinstance(value, int | float | Decimal) and not isinstance(value, bool):
        yield path, Decimal(str(value))
    elif value is not None:
        text = normalised(str(value))
        if text != "":
            yield path, text


def _is_numeric(value: object) -> bool:
    """A list of numbers is a point, a range or a series, so its order counts."""
    if isinstance(value, list):
        return bool(value) and all(map(_is_numeric, value))
    return not isinstance(value, dict) and isinstance(normalised(str(value)), Decimal)
