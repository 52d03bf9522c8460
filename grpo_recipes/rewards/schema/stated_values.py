"""Holds a document against the values of a row's example that its request states."""

import re
from collections import defaultdict
from collections.abc import Hashable
from decimal import Decimal
from xml.etree.ElementTree import Element

from pydantic import JsonValue

from grpo_recipes.rewards.text import normalised

_NUMBER = re.compile(r"(?<![\w.])-?\d+(?:,\d{3})*(?:\.\d+)?")
_SPELLED = "zero one two three four five six seven eight nine ten eleven twelve"


def stated_values(example: JsonValue, request: str) -> JsonValue:
    """The example without the values that the request leaves open. None if that is all of them."""
    text = " ".join(request.casefold().split())
    numbers = set(map(normalised, _NUMBER.findall(request)))
    numbers |= {Decimal(number) for number, word in enumerate(_SPELLED.split()) if re.search(rf"\b{word}\b", text)}

    def stated(value: JsonValue) -> JsonValue:
        if isinstance(value, dict):
            fields = {key: stated(child) for key, child in value.items()}
            return {key: child for key, child in fields.items() if child is not None} or None
        if isinstance(value, list):
            return [child for child in map(stated, value) if child is not None] or None
        if value is None or isinstance(value, bool):
            return None
        words = " ".join(str(value).casefold().split())
        in_words = len(words) > 1 and re.search(rf"(?<![\w.]){re.escape(words)}(?!\w|\.\d)", text)
        return value if in_words or _comparable(value) in numbers else None

    return stated(example)


def count_met(stated: JsonValue, given: JsonValue) -> int:
    """How many of the stated values stand at their place. Only a list of numbers has an order."""
    if isinstance(stated, dict):
        return sum(count_met(child, given.get(key)) for key, child in stated.items()) if isinstance(given, dict) else 0
    if not isinstance(stated, list):
        return stated is not None and not isinstance(given, dict | list) and _comparable(given) == _comparable(stated)
    left = list(given) if isinstance(given, list) else []
    if len(left) == len(stated) and all(type(item) in (int, float) for item in stated):
        return sum(map(count_met, stated, left))
    total = 0
    for item in sorted(stated, key=lambda item: -count_met(item, item)):
        counts = [count_met(item, candidate) for candidate in left]
        best = max(counts, default=0)
        if best:
            total += best
            del left[counts.index(best)]
    return total


def is_blank(value: JsonValue) -> bool:
    """Whether a document holds nothing but empty texts and nulls."""
    if isinstance(value, dict | list):
        return all(map(is_blank, value.values() if isinstance(value, dict) else value))
    return value in (None, "")


def as_json(element: Element, depth: int = 50) -> JsonValue:
    children = defaultdict(list)
    if depth:
        for child in element:
            children[child.tag].append(as_json(child, depth - 1))
    attributes = {f"@{key}": value for key, value in element.attrib.items()}
    return {**attributes, "#": (element.text or "").strip(), **children}


def _comparable(value: JsonValue) -> Hashable:
    return Decimal(str(value)) if type(value) in (int, float) else normalised(str(value))
