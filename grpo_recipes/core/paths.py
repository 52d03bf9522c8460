"""Mark a target's parameter that names a file, a folder or a module, so that a remote job is sent it."""

import sys
import typing
from pathlib import Path
from typing import Annotated

LocalPath = Annotated[str, "a file or a folder of this machine"]
ModuleName = Annotated[str, "may be a module's import path"]
Command = Annotated[list[str], "a program and its arguments"]


def find_script(word: str) -> Path | None:
    """A Python file is looked for where a module would be, so that a run also resumes from another folder."""
    if not word.endswith(".py") or word.startswith("-"):
        return None
    places = (Path(folder, Path(word).expanduser()).absolute() for folder in (".", *sys.path))
    return next(filter(Path.is_file, places), None)


def holds(annotation: object, marker: object) -> bool:
    """Also true of `marker | None` and `list[marker]`."""
    return annotation == marker or any(holds(part, marker) for part in typing.get_args(annotation))
