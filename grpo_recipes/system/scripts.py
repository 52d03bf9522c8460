"""Finds a Python file that a command names."""

import sys
from pathlib import Path


def find_script(word: str) -> Path | None:
    """A Python file is looked for where a module would be, so that a run also resumes from another folder."""
    if not word.endswith(".py") or word.startswith("-"):
        return None
    places = (Path(folder, Path(word).expanduser()).absolute() for folder in (".", *sys.path))
    return next(filter(Path.is_file, places), None)
