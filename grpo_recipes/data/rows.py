"""Turns a source's rows into examples. A bad row is left out and reported with its place."""

import contextlib
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace

from grpo_recipes.core.example import Dropped, Example, Item, Note
from grpo_recipes.data.columns.tracked import TrackedCells
from grpo_recipes.data.columns.usage import ColumnUsage
from grpo_recipes.data.columns.where import LEFT_OUT, RowFilter
from grpo_recipes.data.discovery import unfolded
from grpo_recipes.data.files import row as limits
from grpo_recipes.data.files.row import Row, id_text
from grpo_recipes.data.files.source import Source
from grpo_recipes.data.parsing.values import BadRow, Unwanted, first_of
from grpo_recipes.data.ratings import Ratings
from grpo_recipes.data.stored import is_stored
from grpo_recipes.data.turn_counts import ContextTurn

Mapper = Callable[[str, TrackedCells], Iterable[Item]]
Arranger = Callable[[TrackedCells], TrackedCells]


def map_rows(
    source: Source,
    mapper: Mapper,
    usage: ColumnUsage | None = None,
    arrange: Arranger | None = None,
    unfolds: bool = False,
) -> Iterator[Item]:
    """`arrange` brings a row's cells into the columns that the `mapper` reads. With `unfolds`, a trace is many rows."""
    where = usage.where if usage else None
    ratings = _ratings(source, unfolds, where, arrange) if where and arrange else None
    for number, row in enumerate(_rows(source, unfolds)):
        cells = TrackedCells(row.values, {}, set())
        # Text files are limited as they are read, and Arrow's only here.
        if sum(len(cell) for cell in cells.values() if isinstance(cell, str)) > limits.MAX_ROW_CHARACTERS:
            raise limits.too_large(row.place)
        try:
            if row.error:
                raise BadRow(row.error)
            if where and not where.keeps(row, ratings.lent_to(number) if ratings else ()):
                raise Unwanted(LEFT_OUT)
            if arrange:
                cells = arrange(cells)
            for item in mapper(_id(cells, number), cells):
                if isinstance(item, Dropped) and item.detail:
                    item = replace(item, detail=f"{row.place}: {item.detail}")
                elif isinstance(item, ContextTurn) and usage:
                    usage.record_outcomes(row, cells)
                elif isinstance(item, Example) and usage:
                    usage.record(row, cells, item)
                    if usage.rewards.columns and not is_stored(cells):
                        item = replace(item, columns=usage.for_rewards(row, cells))
                yield item
        except Unwanted as reason:
            yield Dropped(_id(cells, number), str(reason))
        except BadRow as error:
            yield Dropped(_id(cells, number), error.reason, f"{row.place}: {error}")
        except RecursionError:
            yield Dropped(_id(cells, number), "malformed row", f"{row.place}: {limits.TOO_DEEP}")
    yield from map(Note, source.notes)
    yield from (Note(text, warns=True) for text in source.warnings)


def _rows(source: Source, unfolds: bool) -> Iterable[Row]:
    return unfolded(source.rows()) if unfolds else source.rows()


def _ratings(source: Source, unfolds: bool, where: RowFilter, arrange: Arranger) -> Ratings:
    """A conversation's rating may be anywhere in the file, so that is read twice."""
    ratings = Ratings()
    for row in _rows(replace(source, notes=[], warnings=[]), unfolds):
        cells = TrackedCells(row.values, {}, set())
        # A row that gives no example, such as a failed request, may still have its session's rating.
        with contextlib.suppress(BadRow, Unwanted, RecursionError):
            cells = arrange(cells)
        ratings.add(dict(cells), where.shared_values(row))
    return ratings


def _id(cells: TrackedCells, number: int) -> str:
    column = first_of(cells, "id", "uuid")
    return id_text(cells[column] if column else number).strip()
