"""The error for anything a person can fix, and helpers that word it."""

import difflib
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from importlib.util import find_spec

NO_ROWS_YET = "If you have tools and no rows, the verb `synthesize` writes some: see docs/synthesize.md."


class InputError(Exception):
    """Bad config or input. Each problem names its cause and its fix; the command line exits with status 2."""

    def __init__(self, *problems: str, warnings: Iterable[str] = ()) -> None:
        super().__init__("\n".join(problems))
        self.problems = problems
        self.warnings = tuple(warnings)


class ServiceError(Exception):
    """A remote service failed, also after retries, or the sandbox did. The command line exits with status 1."""


def refuse(problems: Iterable[str]) -> None:
    found = list(problems)
    if found:
        raise InputError(*found)


def suggestion(given: object, known: Iterable[str]) -> str:
    """A sentence that offers the nearest known name, or lists the names where they are few."""
    names = sorted(known)
    nearest = difflib.get_close_matches(str(given).lower(), names, n=1, cutoff=0.6)
    if nearest:
        return f"Did you mean {nearest[0]}?"
    return f"Choose from: {', '.join(names)}." if 0 < len(names) <= 16 else "Check its spelling."


def missing_extra(module: str, extra: str, needed_by: str) -> list[str]:
    if find_spec(module):
        return []
    return [f'{needed_by} needs {module}. Install the extra `{extra}`: in a checkout, pip install ".[{extra}]".']


def first_line(error: BaseException) -> str:
    lines = str(error).strip().splitlines()
    return lines[0] if lines else type(error).__name__


@contextmanager
def under_key(usual: str, actual: str) -> Iterator[None]:
    """A mapper does not know under which key it was named, so its messages are corrected."""
    try:
        yield
    except InputError as error:
        raise InputError(*(re.sub(rf"(?<![\w./]){usual}(?=[.:=])", actual, text) for text in error.problems)) from None
