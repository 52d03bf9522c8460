"""File writes that a kill leaves either undone or whole, and reads that say what is damaged."""

import hashlib
import itertools
import json
import os
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

from pydantic import ValidationError
from typing_extensions import TypeVar

from grpo_recipes.core.errors import InputError

_SAMPLES = 256
_SAMPLE_BYTES = 1 << 16
_UNREADABLE = (OSError, ValueError, KeyError, TypeError)
T = TypeVar("T", default=Any)


class DamagedFile(InputError, ValueError):
    def __init__(self, path: Path, cause: object, fix: str = "Restore it from a copy.") -> None:
        self.path = path
        self.cause = _in_words(cause)
        super().__init__(f"{path} cannot be read ({self.cause}). {fix}")


def _in_words(cause: object) -> str:
    if isinstance(cause, ValidationError):
        first = cause.errors()[0]
        return f"{'.'.join(map(str, first['loc'])) or 'its content'}: {first['msg']}"
    return f"it lacks {cause}" if isinstance(cause, KeyError) else " ".join(str(cause).split())


def sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def write_text(path: Path, text: str) -> None:
    write_bytes(path, text.encode())


def write_bytes(path: Path, content: bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    # Two commands may draw the same report at once.
    partial = path.with_name(f".{path.name}.{os.getpid()}.partial")
    try:
        partial.write_bytes(content)
        sync(partial)
        partial.replace(path)
    except OSError as error:
        partial.unlink(missing_ok=True)
        raise OSError(error.errno, error.strerror, str(path)) from None


def write_json(path: Path, value: object) -> None:
    write_text(path, json.dumps(value, indent=2, allow_nan=False) + "\n")


def write_lines(path: Path, rows: Iterable[object]) -> None:
    write_text(path, "".join(json.dumps(row) + "\n" for row in rows))


def read_json(path: Path, parse: Callable[[Any], T] = lambda content: content) -> T:
    try:
        return parse(json.loads(path.read_bytes()))
    except _UNREADABLE as error:
        raise DamagedFile(path, error) from error


def read_lines(path: Path, parse: Callable[[Any], T] = lambda row: row, skip_damaged: bool = False) -> list[T]:
    """A missing file is empty, and a last line that its writer did not finish is left out."""
    try:
        lines = path.read_bytes().splitlines(keepends=True) if path.exists() else []
    except OSError as error:
        raise DamagedFile(path, error) from error
    rows = []
    for number, line in enumerate(lines, 1):
        try:
            if line.strip():
                rows.append(parse(json.loads(line)))
        except _UNREADABLE as error:
            if line.endswith((b"\n", b"\r")) and not skip_damaged:
                cause = "it is not JSON" if isinstance(error, json.JSONDecodeError) else _in_words(error)
                raise DamagedFile(path, f"line {number}: {cause}") from error
    return rows


def sampled_digest(path: Path) -> str:
    """Covers the size and, of a file above 16 MiB, samples throughout: hashing weights whole would take minutes."""
    with path.open("rb") as file:
        size = os.fstat(file.fileno()).st_size
        digest = hashlib.sha256(str(size).encode())
        for offset in range(0, size, max(_SAMPLE_BYTES, size // _SAMPLES)):
            file.seek(offset)
            digest.update(file.read(_SAMPLE_BYTES))
    return digest.hexdigest()[:16]


def numbered(first: Path) -> Iterator[Path]:
    """NAME, NAME.2, NAME.3 and so on."""
    yield first
    for number in itertools.count(2):
        yield first.with_suffix(f".{number}")


def is_in_use(path: Path) -> bool:
    """Whether a new folder cannot be made there. Hidden files, such as a lock, do not count."""
    return path.is_file() or any(not entry.name.startswith(".") for entry in path.glob("*"))


def inside(folder: Path, name: str) -> Path:
    """Where a name from an archive or a bucket goes. It may not lead out of the folder."""
    if Path(name).is_absolute() or ".." in Path(name).parts:
        raise InputError(f"The job's output holds the unsafe name {name!r}. Nothing was taken from it.")
    return folder / name
