"""Turns a source's rows into examples. A bad row is left out and reported with its place."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace

from grpo_recipes.core.example import Dropped, Example, Item, Note
from grpo_recipes.data.files import row as limits
from grpo_recipes.data.files.row import Cells, id_text
from grpo_recipes.data.files.source import Source
from grpo_recipes.data.parsing.values import BadRow, first_of

Mapper = Callable[[str, Cells], Iterable[Example | Dropped]]


def map_rows(source: Source, mapper: Mapper, rename: Callable[[Cells], Cells] | None = None) -> Iterator[Item]:
    for number, row in enumerate(source.rows()):
        cells = rename(row.values) if rename and not row.error else row.values
        row_id = id_text(cells[column] if (column := first_of(cells, "id", "uuid")) else number).strip()
        # Text files are limited as they are read, and Arrow's only here.
        if sum(len(cell) for cell in cells.values() if isinstance(cell, str)) > limits.MAX_ROW_CHARACTERS:
            raise limits.too_large(row.place)
        try:
            if row.error:
                raise BadRow(row.error)
            for item in mapper(row_id, cells):
                if isinstance(item, Dropped) and item.detail:
                    item = replace(item, detail=f"{row.place}: {item.detail}")
                yield item
        except BadRow as error:
            yield Dropped(row_id, error.reason, f"{row.place}: {error}")
        except RecursionError:
            yield Dropped(row_id, "malformed row", f"{row.place}: {limits.TOO_DEEP}")
    yield from map(Note, source.notes)
