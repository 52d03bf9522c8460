"""Counts the e-mail addresses, phone numbers and card numbers in examples."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator

from grpo_recipes.core.example import Example
from grpo_recipes.system.personal import Kind, find_personal

# A phone number is known by its end, which is the same with and without the country's code.
PHONE_END = 7
# Most texts have neither, and this is far quicker than the search itself.
_MAY_HAVE_ONE = re.compile(r"[@\uff20]|%40|\d(?:\D{0,3}\d){6}")
_NAMES: dict[Kind, tuple[str, str]] = {
    "e-mail": ("e-mail address", "e-mail addresses"),
    "phone": ("phone number", "phone numbers"),
    "card": ("card number", "card numbers"),
}

Personal = tuple[Kind, str]


def identity(kind: Kind, value: str) -> Personal:
    """What all spellings of one address or number have in common."""
    if kind == "phone":
        return kind, value[-PHONE_END:]
    return kind, value


def may_have_personal(text: str) -> bool:
    return bool(_MAY_HAVE_ONE.search(text))


def personal_values(value: object) -> set[Personal]:
    """In any JSON, with its keys."""
    texts = {text for text in _texts(value, "", set()) if may_have_personal(text)}
    return {(found.kind, found.value) for text in texts for found in find_personal(text)}


def in_examples(examples: Iterable[Example]) -> set[Personal]:
    return personal_values([vars(example) for example in examples])


def describe_counts(values: Iterable[Personal]) -> str:
    counts = Counter(kind for kind, _ in {identity(*value) for value in values})
    return ", ".join(f"{counts[kind]} {names[counts[kind] > 1]}" for kind, names in _NAMES.items() if counts[kind])


def _texts(value: object, key: str, seen: set[int]) -> Iterator[str]:
    """A value comes after its key, since `phone` may be all that tells a number from an id."""
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    if isinstance(value, str | int):
        yield f"{key}: {value}"
    # The turns of a conversation share their messages and tools.
    elif isinstance(value, dict | list) and id(value) not in seen:
        seen.add(id(value))
        if isinstance(value, list):
            for item in value:
                yield from _texts(item, key, seen)
        else:
            for name, item in value.items():
                yield str(name)
                yield from _texts(item, str(name), seen)
