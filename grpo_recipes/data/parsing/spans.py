"""Reads a span's attributes, under whichever conventions they were written."""

from typing import Any

from grpo_recipes.data.discovery import formats_with
from grpo_recipes.data.files.row import Cells
from grpo_recipes.data.parsing.exchange import filled
from grpo_recipes.data.parsing.values import unpacked


def read_span(attributes: object) -> Cells:
    """What the formats' `span_in` find. Where several find the same thing, the highest priority wins."""
    found: Cells = {}
    for module in formats_with("span_in"):
        found = filled(module.span_in(attributes)) | found
    return found


def attribute(attributes: object, name: str) -> Any:
    """The value of a dotted name, whether the attributes are nested or flat. Numbered ones come as a list."""
    attributes = unpacked(attributes)
    if not isinstance(attributes, dict):
        return None
    if name in attributes:
        return attributes[name]
    below = {key.removeprefix(f"{name}."): value for key, value in attributes.items() if key.startswith(f"{name}.")}
    if below:
        return _numbered(below)
    head = next((key for key in attributes if name.startswith(f"{key}.")), None)
    return attribute(attributes[head], name.removeprefix(f"{head}.")) if head else None


def listed_attribute(attributes: object, name: str) -> list[Any]:
    value = unpacked(attribute(attributes, name))
    return value if isinstance(value, list) else []


def _numbered(below: Cells) -> object:
    items: dict[int, Cells] = {}
    for key, value in below.items():
        number, _, rest = key.partition(".")
        if not number.isdecimal():
            return below
        items.setdefault(int(number), {})[rest] = value
    return [items[number] for number in sorted(items)]
