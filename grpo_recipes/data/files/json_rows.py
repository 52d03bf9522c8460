"""Reads JSON Lines, a JSON array or indented objects, one row at a time."""

import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

from grpo_recipes.core.errors import InputError
from grpo_recipes.data.files import row as limits
from grpo_recipes.data.files.row import Row
from grpo_recipes.data.files.text import lines

_CHUNK = 1 << 18
_BETWEEN_ROWS = re.compile(r"[\s,\ufeff]*")
_WRAPPERS = ("data", "rows", "records", "examples", "items", "train")
_NOT_ROWS = ("#", "//", "```")
_DECODER = json.JSONDecoder()


def beginning(text: IO[str], size: int) -> str:
    """The first characters after any comments or code fence. The file is left at its start."""
    start = text.read(size).lstrip("\ufeff \t\n")
    text.seek(0)
    while start.startswith(_NOT_ROWS):
        start = start.partition("\n")[2].lstrip()
    return start


def json_rows(text: IO[str], file: Path) -> Iterator[Row]:
    """The content, not the name, tells the forms apart."""
    start = beginning(text, _CHUNK)
    first, *rest = start.split("\n", 50)
    # A first row that is broken must not make the lines after it a document.
    by_line = first.rstrip().endswith("}") or (any(line.startswith("{") for line in rest) and "}" not in rest)
    if start.startswith("{") and first.strip() != "{" and (by_line or not rest):
        return _line_rows(text, file)
    return _document_rows(text, file)


def _line_rows(text: IO[str], file: Path) -> Iterator[Row]:
    for number, line in enumerate(lines(text, file), start=1):
        place = f"{file} line {number}"
        if not (line := line.strip().strip("\x1a")) or line.startswith(_NOT_ROWS):
            continue
        try:
            yield from _unwrapped(place, json.loads(line.removesuffix(",")))
        except RecursionError:
            yield Row(place, {}, limits.TOO_DEEP)
        except ValueError as error:
            yield Row(place, {}, f"not valid JSON ({getattr(error, 'msg', 'a number is too long')})")


def _document_rows(text: IO[str], file: Path) -> Iterator[Row]:
    buffer, position, first_line, number, in_array = "", 0, 1, 0, False

    def read_more() -> bool:
        nonlocal buffer, position, first_line
        if len(buffer) - position > limits.MAX_ROW_CHARACTERS:
            raise limits.too_large(f"{file} row {number}")
        # Doubling keeps the repeated attempts at one long row linear.
        if more := text.read(max(_CHUNK, len(buffer) - position)):
            first_line += buffer.count("\n", 0, position)
            buffer, position = buffer[position:] + more, 0
        return bool(more)

    while True:
        position = _BETWEEN_ROWS.match(buffer, position).end()  # type: ignore[union-attr]
        if position == len(buffer):
            if read_more():
                continue
            if in_array:
                raise InputError(f"{file} ends after {number} rows, before its closing ]. It was cut short.")
            return
        if buffer[position] == ("]" if in_array else "["):
            in_array, position = not in_array, position + 1
            continue
        try:
            value, end = _DECODER.raw_decode(buffer, position)
        except RecursionError:
            raise InputError(f"{file} row {number}: {limits.TOO_DEEP}. Remove it.") from None
        except json.JSONDecodeError as error:
            cut_off = error.msg.startswith("Unterminated") or error.pos > len(buffer) - 16
            if cut_off and read_more():
                continue
            line = first_line + error.lineno - 1
            raise InputError(f"{file} line {line}, row {number}: not valid JSON ({error.msg}). Repair it.") from None
        if end - position > limits.MAX_ROW_CHARACTERS:
            raise limits.too_large(f"{file} row {number}")
        yield from _unwrapped(f"{file} row {number}", value)
        position, number = end, number + 1


def _unwrapped(place: str, value: Any) -> Iterator[Row]:
    """Exports often put the rows under one key, beside a little about the export."""
    if isinstance(value, dict):
        lists = [key for key, child in value.items() if isinstance(child, list) and child]
        if len(lists) == 1 and lists[0] in _WRAPPERS and not value.keys() & {"query", "question", "prompt"}:
            yield from (Row.of(f"{place}, item {number}", item) for number, item in enumerate(value[lists[0]]))
            return
    yield Row.of(place, value)
