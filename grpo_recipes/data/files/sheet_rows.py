"""Reads the sheets of an Excel or OpenDocument workbook, as the tables that they would be when saved as CSV."""

import json
import subprocess
import sys
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import NamedTuple

from grpo_recipes.core.errors import InputError, suggestion
from grpo_recipes.data.files.row import Row
from grpo_recipes.data.files.table_rows import LINES_ABOVE_HEADER, count_known, names_of, refuse_repeats, table_row

MAGIC = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")
# Excel cuts a longer text without a word.
_FULL_CELL = 32_767
# The reader's memory in bytes, and what it gets for each byte of the file. docs/data.md states both.
_MEMORY = 400_000_000
_MEMORY_FOR_A_BYTE = 50
_READER = Path(__file__).with_name("workbook_reader.py")


class _Line(NamedTuple):
    number: int
    cells: list[str]


def sheet_rows(file: Path, known: Collection[str], wanted: str | None, notes: list[str]) -> Iterator[Row]:
    """Unless a sheet is `wanted`, it reads the visible ones that have the most known columns."""
    sheets = _sheets(file, wanted)
    headers = {
        name: max(lines[:LINES_ABOVE_HEADER], key=lambda line: count_known(line.cells, known))
        for name, lines in sheets.items()
        if lines
    }
    counts = {name: count_known(header.cells, known) for name, header in headers.items()}
    chosen = [name for name, count in counts.items() if 0 < count == max(counts.values())]
    if not chosen:
        raise InputError(
            f"{file} has no sheet with a column that is known. Give it a header, or map its columns, as in "
            "dataset.columns.query=NAME."
        )
    if len(headers) > 1:
        notes.append(
            f"of the sheets {', '.join(headers)} in {file}, these are read: {', '.join(chosen)} (dataset.sheet)"
        )
    for name in chosen:
        above, titles = headers[name]
        refuse_repeats(titles, known, f"{file} sheet {name}")
        for number, cells in sheets[name]:
            place = f"{file} sheet {name} row {number}"
            if number <= above or not "".join(cells).strip() or names_of(cells) == names_of(titles):
                continue
            if _FULL_CELL in map(len, cells):
                yield Row(place, {}, f"has a cell that Excel cut off at {_FULL_CELL:,} characters")
            else:
                yield table_row(place, titles, cells + [""] * (len(titles) - len(cells)))


def _sheets(file: Path, wanted: str | None) -> dict[str, list[_Line]]:
    """Each sheet's lines that are not empty."""
    memory = _MEMORY + _MEMORY_FOR_A_BYTE * file.stat().st_size
    command = [sys.executable, "-P", str(_READER), str(file), str(memory), wanted or ""]
    done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True)
    sheets: dict[str, list[_Line]] = {}
    name = ""
    for record in map(json.loads, done.stdout.split(b"\n")[:-1]):
        match record:
            case {"names": names} if wanted and wanted not in names:
                raise InputError(f"dataset.sheet={wanted}: no such sheet in {file}. {suggestion(wanted, names)}")
            case {"sheet": name}:
                sheets[name] = []
            case {"row": number, "cells": cells}:
                sheets[name].append(_Line(number, cells))
            case {"error": error} if "Cell limit" in error:
                raise _too_large(file, name, memory)
            case {"error": error}:
                raise _unreadable(file, error)
    if done.returncode and b"memory" in done.stderr.lower():
        raise _too_large(file, name, memory)
    if done.returncode:
        raise _unreadable(file, done.stderr.decode(errors="replace").strip().rpartition("\n")[2])
    return sheets


def _too_large(file: Path, sheet: str, memory: int) -> InputError:
    place = f"{file} sheet {sheet}" if sheet else file
    return InputError(
        f"{place} needs more than the limit of {memory // 10**6:,} MB to read. One cell far from the table is enough "
        "for that: Ctrl+End goes there. Delete it, or save the table as CSV."
    )


def _unreadable(file: Path, cause: str) -> InputError:
    return InputError(
        f"{file} is a zip file, or a workbook that cannot be read ({cause}). Unpack it, or save it without a password."
    )
