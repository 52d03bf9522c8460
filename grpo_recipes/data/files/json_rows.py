"""Reads JSON Lines, a JSON array or indented objects, one row at a time."""

import itertools
import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import IO

import ijson

from grpo_recipes.core.errors import InputError
from grpo_recipes.data.files import row as limits
from grpo_recipes.data.files.row import Row
from grpo_recipes.data.files.text import lines

_CHUNK = 1 << 18
_NOT_ROWS = ("#", "//", "```")
_NEXT_TOKEN = re.compile(rf"(?:[\s,\ufeff]|(?:{'|'.join(_NOT_ROWS)}).*)*+(.)")
# ijson would silently turn this into another character.
_HALF_A_PAIR = re.compile(r"\\u[dD][89abAB]..(?:[^\\]|\\[^u]|\\u[^dD]|\\u[dD][^c-fC-F])")
_WRAPPERS = ("data", "rows", "records", "examples", "items", "train")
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
    return _document_rows(text, file, is_array=start.startswith("["))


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


def _document_rows(text: IO[str], file: Path, is_array: bool) -> Iterator[Row]:
    number = 0
    try:
        for value in _values(text, is_array):
            yield from _unwrapped(f"{file} row {number}", value)
            number += 1
    except json.JSONDecodeError as error:
        raise InputError(f"{file} line {error.lineno}, row {number}: not valid JSON ({error.msg}).") from None
    except RecursionError:
        raise InputError(f"{file} row {number}: {limits.TOO_DEEP}. Remove it.") from None
    except OverflowError:
        raise limits.too_large(f"{file} row {number}") from None


def _values(text: IO[str], is_array: bool) -> Iterator[object]:
    """Streams standard JSON. Where the file stops being that, the rest of it is read leniently."""
    count = size = 0

    def chunks() -> Iterator[bytes]:
        nonlocal size
        chunk = ""
        while more := text.read(_CHUNK):
            if size > limits.MAX_ROW_CHARACTERS + _CHUNK:
                raise OverflowError
            if _HALF_A_PAIR.search(chunk := chunk[-9:] + more):
                raise ijson.JSONError
            size += len(more)
            yield more.encode()

    try:
        prefix = "item" if is_array else ""
        for value in ijson.items(ijson.from_iter(chunks()), prefix, multiple_values=not is_array, use_float=True):
            if isinstance(value, list) and not is_array:
                raise ijson.JSONError  # Files of both forms were joined.
            yield value
            count, size = count + 1, 0
    except (ijson.JSONError, UnicodeError):
        text.seek(0)
        yield from itertools.islice(_lenient_values(text.read()), count, None)


def _lenient_values(document: str) -> Iterator[object]:
    """Reads NaN, comments and stray commas, which the standard forbids. Unlike ijson, it names a fault's line."""
    position, in_array = 0, False
    while start := _NEXT_TOKEN.match(document, position):
        if start[1] == ("]" if in_array else "["):
            position, in_array = start.end(), not in_array
        else:
            value, position = _DECODER.raw_decode(document, start.start(1))
            yield value
    if in_array:
        raise json.JSONDecodeError("it was cut short before its closing ]", document, position)


def _unwrapped(place: str, value: object) -> Iterator[Row]:
    """Exports often put the rows under one key, beside a little about the export."""
    if isinstance(value, dict):
        lists = [key for key, child in value.items() if isinstance(child, list) and child]
        if len(lists) == 1 and lists[0] in _WRAPPERS and not value.keys() & {"query", "question", "prompt"}:
            yield from (Row.of(f"{place}, item {number}", item) for number, item in enumerate(value[lists[0]]))
            return
    yield Row.of(place, value)
