"""Reads CSV and TSV. Every cell stays text, so `NA` and `02134` arrive as they were written."""

import csv
import itertools
from collections import Counter
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import IO

from grpo_recipes.core.errors import InputError
from grpo_recipes.data.files import row as limits
from grpo_recipes.data.files.row import Row, column_name
from grpo_recipes.data.files.text import lines

_DELIMITERS = ",;\t|"
LINES_ABOVE_HEADER = 30


def table_rows(text: IO[str], file: Path, known: Collection[str]) -> Iterator[Row]:
    """The header is the line, and the delimiter the sign, that gives the most `known` column names."""
    top = list(itertools.islice(lines(text, file), LINES_ABOVE_HEADER))
    if not any(line.strip() for line in top):
        return
    above, delimiter, titles = _find_header(top, file, known)
    header = names_of(titles)
    csv.field_size_limit(limits.MAX_ROW_CHARACTERS)
    # TSV is mostly written without quoting, and then a cell may start with a quote of its own.
    quoted = delimiter != "\t" or _quotes_its_cells(text, file, above + 1)
    text.seek(0)
    reader = csv.reader(
        itertools.islice(lines(text, file), above + 1, None),
        delimiter=delimiter,
        strict=True,
        skipinitialspace=delimiter != "\t",
        quoting=csv.QUOTE_MINIMAL if quoted else csv.QUOTE_NONE,
    )
    line = above + 2
    try:
        for cells in reader:
            place = f"{file} line {line}"
            line = above + 2 + reader.line_num
            if sum(map(len, cells)) > limits.MAX_ROW_CHARACTERS:
                raise limits.too_large(place)
            if "".join(cells).strip() in ("", "```") or names_of(cells[: len(header) + 1]) == header:
                continue
            if any(cell.strip() for cell in cells[len(header) :]):
                yield Row(
                    place, {}, f"has {len(cells)} cells for {len(header)} columns; quote cells that hold {delimiter!r}"
                )
            else:
                yield table_row(place, titles, cells)
    except csv.Error as error:
        if "field limit" in str(error):
            raise limits.too_large(f"{file} line {line}") from None
        raise InputError(
            f"{file} line {line}: its quotes do not pair up ({error}). Inside a quoted cell, write each quote twice."
        ) from None


def table_row(place: str, titles: list[str], cells: list[str]) -> Row:
    named = {name: (title.strip(), cell) for name, title, cell in zip(names_of(titles), titles, cells, strict=False)}
    named.pop("", None)
    return Row(place, {name: cell for name, (_, cell) in named.items()}, None, tuple(t for t, _ in named.values()))


def count_known(titles: list[str], known: Collection[str]) -> int:
    return len(set(names_of(titles)).intersection(known))


def refuse_repeats(titles: list[str], known: Collection[str], place: str) -> None:
    twice = [name for name, count in Counter(names_of(titles)).items() if count > 1 and name in known]
    if twice:
        raise InputError(f"{place}: two columns are named {twice[0]}. Rename one.")


def names_of(titles: list[str]) -> list[str]:
    return [column_name(title[:200]) for title in titles]


def _find_header(top: list[str], file: Path, known: Collection[str]) -> tuple[int, str, list[str]]:
    candidates = [
        (number, delimiter, next(csv.reader([line[:10_000]], delimiter=delimiter, skipinitialspace=True), []))
        for number, line in enumerate(top)
        for delimiter in _DELIMITERS
    ]
    above, delimiter, titles = max(candidates, key=lambda found: count_known(found[2], known))
    if not count_known(titles, known):
        shown = next(line.strip() for line in top if line.strip())[:120]
        raise InputError(
            f"{file} is neither JSON nor a table with a column that is known; it starts with {shown!r}. "
            "Give it a header, or map its columns, as in dataset.columns.query=NAME."
        )
    if delimiter == "\t":
        titles = next(csv.reader([top[above]], delimiter="\t"))
    refuse_repeats(titles, known, f"{file} line {above + 1}")
    return above, delimiter, titles


def _quotes_its_cells(text: IO[str], file: Path, skip: int) -> bool:
    text.seek(0)
    try:
        for _ in csv.reader(itertools.islice(lines(text, file), skip, None), delimiter="\t", strict=True):
            pass
    except csv.Error:
        return False
    return True
