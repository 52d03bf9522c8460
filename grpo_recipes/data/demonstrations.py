"""Decides which training rows may be shown to the model with their gold answers. The others are checked only."""

import itertools
import random
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

from pydantic import TypeAdapter, ValidationError

from grpo_recipes.chat.forms import calls_in
from grpo_recipes.config.schema import Settings
from grpo_recipes.core.example import Example
from grpo_recipes.data.files.row import Cells
from grpo_recipes.data.parsing.values import BadRow, first_of
from grpo_recipes.data.parts import parts_of

_TRUE_OR_FALSE = TypeAdapter(bool)


def may_be_shown(example: Example, settings: Settings) -> bool:
    """Whether the row has a gold answer that anything may teach or use as an example.

    With live tools the bare answer is none, since it would teach the model to guess.
    """
    if example.checked_only:
        return False
    return bool(example.demonstration) or (example.answer is not None and not settings.tools.use)


def limit_demonstrations(rows: Sequence[Example], settings: Settings) -> list[Example]:
    """Marks the training rows beyond dataset.demonstrations, and takes the demonstration from every marked one."""
    count = settings.dataset.demonstrations
    if count is None:
        return [_checked_only(row) if row.checked_only else row for row in rows]
    kept = set(in_turns(shown_by_part(rows, settings))[:count])
    return [row if number in kept else _checked_only(row) for number, row in enumerate(rows)]


def shown_by_part(rows: Sequence[Example], settings: Settings) -> list[list[int]]:
    """The numbers of each part's rows that may be shown, in a seeded order. The largest part comes first."""
    numbers = [number for number, row in enumerate(rows) if may_be_shown(row, settings)]
    random.Random(settings.dataset.split_seed).shuffle(numbers)
    names = parts_of(rows, settings)
    parts = defaultdict(list)
    for number in numbers:
        # An episode's answer may be only a final state, and then its demonstration tells which tools it needs.
        called = sorted(call["name"] for message in rows[number].demonstration for call in calls_in(message))
        parts[names[number], *called].append(number)
    return sorted(parts.values(), key=len, reverse=True)


def in_turns(parts: Sequence[list[int]]) -> list[int]:
    return [number for turn in itertools.zip_longest(*parts) for number in turn if number is not None]


def is_marked(row: Cells) -> bool:
    """By the column `checked_only` of a person's file."""
    if not first_of(row, "checked_only"):
        return False
    # A table with empty cells stores 1 as 1.0.
    text = str(row["checked_only"]).strip().removesuffix(".0")
    try:
        return _TRUE_OR_FALSE.validate_python(text)
    except ValidationError:
        raise BadRow(f"`checked_only` is {text!r:.40}; write true or false, or leave it empty") from None


def _checked_only(row: Example) -> Example:
    return replace(row, checked_only=True, demonstration=[])
