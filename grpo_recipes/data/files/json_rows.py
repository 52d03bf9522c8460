"""Reads JSON Lines a line at a time, and any other JSON a document at a time."""

import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

from grpo_recipes.core.errors import InputError
from grpo_recipes.data.files import row as limits
from grpo_recipes.data.files.row import Row

# A document is held in memory whole, where each value takes up to 100 bytes. docs/data.md states both limits.
MAX_DOCUMENT_CHARACTERS = 250_000_000
MAX_DOCUMENT_VALUES = 15_000_000
_START = 1 << 18
_FENCE = "```"
_COMMENTS = ("#", "//", "/*")
# What stands between documents that were joined with `cat`, or around one that was pasted from a chat.
_BETWEEN_DOCUMENTS = re.compile(rf"(?:[\s\ufeff\x1a]|{_FENCE}.*)*+")
_WRAPPERS = ("data", "rows", "records", "examples", "items", "train")
_HEADERS = ("columns", "features", "header", "headers")
_OF_A_MESSAGE = {"role", "content", "parts", "type", "id", "name", "metadata", "createdAt"}
_DECODER = json.JSONDecoder()


def beginning(text: IO[str], size: int) -> str:
    """The first characters after any comments or code fence. The file is left at its start."""
    start = text.read(size).lstrip("\ufeff \t\n")
    text.seek(0)
    while start.startswith((_FENCE, *_COMMENTS)):
        start = start.partition("\n")[2].lstrip()
    return start


def json_rows(text: IO[str], file: Path) -> Iterator[Row]:
    """The content, not the name, tells the forms apart."""
    first, *rest = beginning(text, _START).split("\n", 50)
    opens_a_document = not first.startswith("{") or first.rstrip().endswith(("{", "["))
    # A first row that is broken must not make the lines after it a document.
    rows_follow = any(line.startswith("{") for line in rest) and "}" not in rest
    if not opens_a_document and (first.rstrip().endswith("}") or rows_follow or not rest):
        return _line_rows(text, file)
    return _document_rows(text.read(MAX_DOCUMENT_CHARACTERS + 1), file)


def _line_rows(text: IO[str], file: Path) -> Iterator[Row]:
    """A line may be as long as a document, since it may be one."""
    for number, line in enumerate(iter(lambda: text.readline(MAX_DOCUMENT_CHARACTERS + 1), ""), start=1):
        place = f"{file} line {number}"
        is_long = len(line) > limits.MAX_ROW_CHARACTERS
        if is_long:
            _check_size(line, place)
        line = line.strip().strip("\ufeff\x1a")
        if not line or line.startswith(_FENCE):
            continue
        try:
            value = json.loads(line)
        except RecursionError:
            yield Row(place, {}, limits.TOO_DEEP)
        except json.JSONDecodeError as error:
            if is_long or line.startswith(_COMMENTS) or line[error.pos :] == ",":
                raise _invalid(file, error, number) from None
            yield Row(place, {}, f"not valid JSON ({error.msg})")
        except ValueError:
            yield Row(place, {}, "not valid JSON (a number is too long)")
        else:
            if is_long and _wrapped_rows(value) is None:
                raise limits.too_large(place)
            yield from _rows_in(place, value)


def _document_rows(text: str, file: Path) -> Iterator[Row]:
    _check_size(text, str(file))
    position = number = 0
    while True:
        position = _BETWEEN_DOCUMENTS.match(text, position).end()  # type: ignore[union-attr]
        if position == len(text):
            return
        try:
            document, position = _DECODER.raw_decode(text, position)
        except json.JSONDecodeError as error:
            raise _invalid(file, error) from None
        except RecursionError:
            raise InputError(f"{file} has a row that is {limits.TOO_DEEP}. Remove it.") from None
        is_many = isinstance(document, list) and not _is_a_conversation(document)
        for value in document if is_many else [document]:
            yield from _rows_in(f"{file} row {number}", value)
            number += 1


def _check_size(text: str, place: str) -> None:
    if len(text) > MAX_DOCUMENT_CHARACTERS or sum(map(text.count, ",[{")) > MAX_DOCUMENT_VALUES:
        raise InputError(
            f"{place}: a JSON document may have {MAX_DOCUMENT_CHARACTERS:,} characters and {MAX_DOCUMENT_VALUES:,} "
            "values, and this has more. Save it as JSON Lines, which may have any size: jq -c '.[]' does that, "
            "or jq -c '.data[]' for rows under the key `data`."
        )


def _invalid(file: Path, error: json.JSONDecodeError, first_line: int = 1) -> InputError:
    before = error.doc[: error.pos].rstrip()
    after = error.doc[error.pos : error.pos + 80].strip()
    line = error.lineno
    cause = error.msg
    if after.startswith(_COMMENTS):
        cause = "JSON allows no comments"
    elif after.startswith(","):
        cause = "a stray comma"
    elif before.endswith(",") and after.startswith(("]", "}")):
        line = before.count("\n") + 1
        cause = "a stray comma"
    elif not after:
        cause = "it was cut short"
    return InputError(f"{file} line {first_line + line - 1}: not valid JSON ({cause}).")


def _rows_in(place: str, value: object) -> Iterator[Row]:
    rows = _wrapped_rows(value)
    if isinstance(value, list) and _is_a_conversation(value):
        yield Row.of(place, {"messages": value})
    elif rows is None:
        yield Row.of(place, value)
    else:
        yield from (Row.of(f"{place}, item {number}", item) for number, item in enumerate(rows))


def _is_a_conversation(listed: list[Any]) -> bool:
    """A list of messages with nothing around it. A table of messages has other columns, and many conversations."""
    match listed:
        case [{"kind": "request", "parts": _}, *_]:
            return True
        case [{"role": _} as first, *_]:
            return first.keys() <= _OF_A_MESSAGE
    return False


def _wrapped_rows(value: object) -> list[object] | None:
    """Exports often put the rows under one key, beside a little about the export."""
    if not isinstance(value, dict) or value.keys() & {"query", "question", "prompt"}:
        return None
    lists = [key for key, child in value.items() if isinstance(child, list) and child and key not in _HEADERS]
    return value[lists[0]] if len(lists) == 1 and lists[0] in _WRAPPERS else None
