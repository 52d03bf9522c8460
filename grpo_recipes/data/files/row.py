"""A raw row, and the limits on one."""

import functools
import re
from collections.abc import Mapping
from dataclasses import dataclass

from grpo_recipes.core.errors import InputError

# Both are far above real data. docs/data.md states them.
MAX_ROW_CHARACTERS = 8_000_000
MAX_DEPTH = 50
TOO_DEEP = f"nested deeper than the limit of {MAX_DEPTH} levels"

# A row's cells by their columns' names. Nothing is known of a cell before it is checked.
Cells = dict[str, object]


@dataclass(frozen=True)
class Row:
    """`place` tells a person where the row is. One that cannot be parsed has an `error` and no `values`.

    `spellings` has the names of the `values` as the file writes them.
    """

    place: str
    values: Cells
    error: str | None = None
    spellings: tuple[str, ...] = ()

    @classmethod
    def of(cls, place: str, value: object) -> "Row":
        if not isinstance(value, Mapping):
            return cls(place, {}, "not a JSON object")
        values = {column_name(key): cell for key, cell in value.items()}
        if len(values) < len(value):
            return cls(place, {}, "has two columns whose names differ only in case or spaces")
        return cls(place, values, None, tuple(value))

    def with_cells(self, cells: Cells) -> "Row":
        """The others keep their spellings."""
        added = tuple(name for name in cells if name not in self.values)
        return Row(self.place, self.values | cells, self.error, self.spellings + added)


class WithoutNulls(dict[str, object]):
    """An object from Arrow, whose nulls may or may not have been its own. `nulls` are their keys."""

    nulls: tuple[str, ...] = ()


def nulls_taken_from(value: object) -> tuple[str, ...]:
    return value.nulls if isinstance(value, WithoutNulls) else ()


@functools.lru_cache(maxsize=1024)
def column_name(header: str) -> str:
    return re.sub(r"[\s_-]+", "_", header.strip().strip("\ufeff\u200b").casefold())


def too_large(place: str) -> InputError:
    return InputError(
        f"{place}: a row may have {MAX_ROW_CHARACTERS:,} characters, and this has more. Split or drop it."
    )


def id_text(value: object) -> str:
    """Data frames write the id 7 as 7.0 once a column has a gap."""
    return str(int(value) if isinstance(value, float) and value.is_integer() else value)
