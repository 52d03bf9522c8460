"""Opens a text file however it was packed and encoded."""

import codecs
import gzip
import io
import re
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

from grpo_recipes.core.errors import InputError
from grpo_recipes.data.files import row as limits

_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)
_CHUNK = 1 << 20
_UTF8_CHARACTER = re.compile(rb"[\xc2-\xdf][\x80-\xbf]|[\xe0-\xef][\x80-\xbf]{2}")
# Western text never has so many accented letters in a row; Cyrillic, Greek and East Asian encodings do.
_OTHER_SCRIPT = re.compile(rb"[\x80-\xff]{5}|[\x81\x8d\x8f\x90\x9d]")


def open_bytes(file: Path) -> Any:
    with file.open("rb") as raw:
        packed = raw.read(2) == b"\x1f\x8b"
    return gzip.open(file) if packed else file.open("rb")


def open_text(file: Path, encoding: str) -> IO[str]:
    return io.TextIOWrapper(open_bytes(file), encoding)


def lines(text: IO[str], file: Path) -> Iterator[str]:
    """Refuses a line past the limit without reading the rest of it."""
    number = 0
    while line := text.readline(limits.MAX_ROW_CHARACTERS + 1):
        number += 1
        if len(line) > limits.MAX_ROW_CHARACTERS:
            raise limits.too_large(f"{file} line {number}")
        # Files joined with `cat` keep each part's byte-order mark.
        yield line.removeprefix("\ufeff")


def find_encoding(file: Path) -> str:
    with open_bytes(file) as raw:
        start = raw.read(64)
    if marked := next((name for mark, name in _MARKS if start.startswith(mark)), None):
        return marked
    if start.count(0) > len(start) // 4:
        return "utf-16-le" if start[1::2].count(0) > start[::2].count(0) else "utf-16-be"
    if (line := _first_line_that_is_not_utf8(file)) is None:
        return "utf-8"
    with open_bytes(file) as raw:
        while chunk := raw.read(_CHUNK):
            if _UTF8_CHARACTER.search(chunk) or _OTHER_SCRIPT.search(chunk):
                raise InputError(
                    f"{file} line {line} is not UTF-8, and the file is not plain Windows-1252 either: it mixes "
                    "encodings or has another one. Save it again as UTF-8, or name it with dataset.encoding."
                )
    return "cp1252"


def _first_line_that_is_not_utf8(file: Path) -> int | None:
    decoder, line = codecs.getincrementaldecoder("utf-8")(), 1
    with open_bytes(file) as raw:
        while True:
            chunk = raw.read(_CHUNK)
            try:
                decoder.decode(chunk, final=not chunk)
            except UnicodeDecodeError as error:
                return line + error.object.count(b"\n", 0, error.start)
            if not chunk:
                return None
            line += chunk.count(b"\n")
