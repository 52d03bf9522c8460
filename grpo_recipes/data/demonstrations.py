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
from grpo_recipes.rewards.tool_call.expected import expected_calls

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
    kept = set(spread_over_parts(rows, settings)[:count])
    return [row if number in kept else _checked_only(row) for number, row in enumerate(rows)]


def spread_over_parts(rows: Sequence[Example], settings: Settings) -> list[int]:
    """The numbers of the rows that may be shown, in a seeded order in which the parts take turns, the largest first."""
    numbers = [number for number, row in enumerate(rows) if may_be_shown(row, settings)]
    random.Random(settings.dataset.split_seed).shuffle(numbers)
    parts = defaultdict(list)
    for number in numbers:
        parts[part_of(rows[number], settings)].append(number)
    turns = itertools.zip_longest(*sorted(parts.values(), key=len, reverse=True))
    return [number for turn in turns for number in turn if number is not None]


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


def part_of(row: Example, settings: Settings) -> tuple[str, ...]:
    """Rows are of one part if they have one dataset, environment and category, and call the same tools."""
    dataset = row.id.partition("/")[0] if "parts" in settings.dataset.options else ""
    names = [call["name"] for message in row.demonstration for call in calls_in(message)]
    if not names:
        names = [expected.call.name for expected in expected_calls(row) or ()]
    return dataset, str(row.columns.get("environment")), str(row.columns.get("category")), *sorted(names)
