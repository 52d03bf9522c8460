"""Opens a text file however it was packed and encoded."""

import gzip
import io
import math
import re
from collections.abc import Iterator
from pathlib import Path
from typing import IO

from charset_normalizer import CharsetMatch, from_bytes

from grpo_recipes.core.errors import InputError
from grpo_recipes.data.files import row as limits

_ENCODINGS = ["utf_8", "cp1252", "utf_16", "utf_32", "utf_16_le", "utf_16_be"]
_BLOCK = 1 << 16
# Windows-1252 reads almost any bytes. It is refused for those of another script, or with UTF-8 among them.
_NOT_WESTERN = re.compile(rb"[\x80-\xff]{5}|[\xc2-\xdf][\x80-\xbf]|[\xe0-\xef][\x80-\xbf]{2}")


def open_bytes(file: Path) -> io.BufferedReader | gzip.GzipFile:
    with file.open("rb") as raw:
        packed = raw.read(2) == b"\x1f\x8b"
    return gzip.open(file) if packed else file.open("rb")


def open_text(file: Path, encoding: str) -> IO[str]:
    return io.TextIOWrapper(open_bytes(file), "utf_8_sig" if encoding == "utf_8" else encoding)


def lines(text: IO[str], file: Path) -> Iterator[str]:
    """Refuses a line past the limit without reading the rest of it."""
    for number, line in enumerate(iter(lambda: text.readline(limits.MAX_ROW_CHARACTERS + 1), ""), start=1):
        if len(line) > limits.MAX_ROW_CHARACTERS:
            raise limits.too_large(f"{file} line {number}")
        # Files joined with `cat` keep each part's byte-order mark.
        yield line.removeprefix("\ufeff")


def find_encoding(file: Path) -> str:
    sample = next((block for block in _blocks(file) if not block.isascii()), None) or next(_blocks(file), b"")
    # The library's scores are made for prose, and on short rows of data they reject or outrank the right encoding.
    matches = from_bytes(sample, threshold=math.inf, cp_isolation=_ENCODINGS, preemptive_behaviour=False)
    encoding = max(matches, key=_plausibility).encoding if matches else None
    if not encoding or (encoding == "cp1252" and any(map(_NOT_WESTERN.search, _blocks(file)))):
        raise undecodable(file)
    return encoding


def undecodable(file: Path) -> InputError:
    with io.TextIOWrapper(open_bytes(file), "utf-8", "surrogateescape") as text:
        number = next((n for n, line in enumerate(lines(text, file), 1) if re.search("[\udc80-\udcff]", line)), 1)
    return InputError(
        f"{file} line {number} is not UTF-8, and the file is not plain Windows-1252 or UTF-16 either: it mixes "
        "encodings or has another one. Save it again as UTF-8, or name it with dataset.encoding."
    )


def _plausibility(match: CharsetMatch) -> tuple[int, int]:
    """A wrong width or byte order loses the separators, or shows NULs. Among equals, the commoner encoding wins."""
    return sum(map(str(match).count, ' \t\n,;"')) - str(match).count("\0"), -_ENCODINGS.index(match.encoding)


def _blocks(file: Path) -> Iterator[bytearray]:
    """None of them ends inside a character."""
    with open_bytes(file) as raw:
        while block := bytearray(raw.read(_BLOCK)):
            while not block[-2:].isascii() and (more := raw.read(4)):
                block += more
            yield block
