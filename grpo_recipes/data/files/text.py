"""Opens a text file however it was packed and encoded."""

import gzip
import io
import itertools
import re
from collections.abc import Iterator
from pathlib import Path
from typing import IO

import chardet

from grpo_recipes.core.errors import InputError
from grpo_recipes.data.files import row as limits

# Unicode, and what Windows saves in each language. Among all that chardet knows, it mistakes short rows more often.
_ENCODINGS = [
    *("ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"),
    *("cp1250", "cp1252", "cp1254", "cp932", "shift_jis_2004", "gb18030", "cp949", "big5hkscs"),
]
# These write whole words outside ASCII. Offered for lone letters, they would turn an Italian accent into Cyrillic.
_OTHER_ALPHABETS = ["cp1251", "cp1253", "cp1255", "cp1256", "cp874"]
_BLOCK = 256
_SAMPLED_BLOCKS = 500


def open_bytes(file: Path) -> io.BufferedReader | gzip.GzipFile:
    with file.open("rb") as raw:
        packed = raw.read(2) == b"\x1f\x8b"
    return gzip.open(file) if packed else file.open("rb")


def open_text(file: Path, encoding: str) -> IO[str]:
    return io.TextIOWrapper(open_bytes(file), "utf-8-sig" if encoding == "utf-8" else encoding)


def lines(text: IO[str], file: Path) -> Iterator[str]:
    """Refuses a line past the limit without reading the rest of it."""
    for number, line in enumerate(iter(lambda: text.readline(limits.MAX_ROW_CHARACTERS + 1), ""), start=1):
        if len(line) > limits.MAX_ROW_CHARACTERS:
            raise limits.too_large(f"{file} line {number}")
        # Files joined with `cat` keep each part's byte-order mark.
        yield line.removeprefix("\ufeff")


def find_encoding(file: Path) -> str:
    """The detector is shown the start and the parts that are not ASCII, since those may be few and far between."""
    telling = (block for number, block in enumerate(_blocks(file)) if number == 0 or not block.isascii())
    sample = b"".join(itertools.islice(telling, _SAMPLED_BLOCKS))
    candidates = _ENCODINGS + _OTHER_ALPHABETS if re.search(rb"[\x80-\xff]{2}", sample) else _ENCODINGS
    found = chardet.detect(sample, include_encodings=candidates, compat_names=False, prefer_superset=False)["encoding"]
    encoding = "utf-8" if found in (None, "ascii", "utf-8-sig") else str(found)
    # A code page reads any bytes, and would garble the UTF-8 of a file that was joined from two.
    if not encoding.startswith("utf") and any(map(_is_utf8_beyond_ascii, _utf8_lines(file))):
        raise undecodable(file)
    return encoding


def undecodable(file: Path) -> InputError:
    number = next((number for number, line in enumerate(_utf8_lines(file), 1) if _has_other_bytes(line)), 1)
    return InputError(
        f"{file} line {number} is not UTF-8, and no other encoding fits the whole file: it mixes encodings or has a "
        "rare one. Save it again as UTF-8, or name it with dataset.encoding."
    )


def _utf8_lines(file: Path) -> Iterator[str]:
    with io.TextIOWrapper(open_bytes(file), "utf-8", "surrogateescape") as text:
        yield from iter(lambda: text.readline(limits.MAX_ROW_CHARACTERS), "")


def _has_other_bytes(line: str) -> bool:
    return bool(re.search("[\udc80-\udcff]", line))


def _is_utf8_beyond_ascii(line: str) -> bool:
    return not line.isascii() and not _has_other_bytes(line)


def _blocks(file: Path) -> Iterator[bytearray]:
    """None of them ends inside a character."""
    with open_bytes(file) as raw:
        while block := bytearray(raw.read(_BLOCK)):
            while not block[-2:].isascii() and len(block) < limits.MAX_ROW_CHARACTERS:
                more = raw.read(4)
                if not more:
                    break
                block += more
            yield block
