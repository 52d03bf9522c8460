"""Knows the room on a disk, and a full one by its errors, which each library words in its own way."""

import errno
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from grpo_recipes.core.errors import InputError

_CAUSES = {text: text for text in map(os.strerror, (errno.ENOSPC, errno.EDQUOT, errno.EFBIG))}
# torch.save keeps the system's reason to itself.
_CAUSES |= dict.fromkeys(("PytorchStreamWriter failed writing", "] . unexpected pos "), "torch.save could not write")


def room_for(folder: Path, *stored_in: Path) -> int:
    """What a run has stored already is part of what it needs."""
    nearest = next(path for path in (folder, *folder.parents) if path.exists())
    stored = 0
    with suppress(OSError):
        stored = sum(file.stat().st_size for place in stored_in for file in place.rglob("*"))
    return shutil.disk_usage(nearest).free + stored


def full_disk_message(cause: str) -> str:
    return (
        f"The disk is full ({cause}). What was saved before is intact. Free some space or use a larger disk, and "
        "repeat the command."
    )


def full_disk_reason(error: BaseException | None, place: object = None) -> str | None:
    """`place` is named where the error names no file."""
    while error:
        for sign, cause in _CAUSES.items():
            if sign in str(error):
                place = getattr(error, "filename2", None) or getattr(error, "filename", None) or place
                return full_disk_message(f"{place}: {cause}" if place else cause)
        error = error.__cause__ or error.__context__
    return None


@contextmanager
def reporting_full_disk(place: object = None) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except Exception as error:
        reason = full_disk_reason(error, place)
        if not reason:
            raise
        raise InputError(reason) from error
