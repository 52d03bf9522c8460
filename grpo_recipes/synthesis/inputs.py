"""Reads the person's files of starting states and of real requests."""

import json
from pathlib import Path
from typing import Any

from grpo_recipes.core.errors import InputError, first_line
from grpo_recipes.data.files.row import Row, column_name
from grpo_recipes.data.files.source import Source
from grpo_recipes.data.files.text import find_encoding, lines, open_text
from grpo_recipes.data.parsing.cells import SHARED, cell_of
from grpo_recipes.data.synthesized import CHANGES, TASK, TEACHER
from grpo_recipes.data.tasks import QUESTIONS
from grpo_recipes.system.secrets import is_secret_name, redact

_REQUESTS = (*QUESTIONS, "request", "message")
# With these left out, any file of an environment's rows serves as one of states.
_ABOUT_A_TASK = {*SHARED, "expected_state", "user_turns", "checked_only", CHANGES, TASK, TEACHER} - {"system"}


def read_states(path: str) -> list[dict[str, Any]]:
    """The columns of each row that `reset` may get."""
    states = []
    for row in _rows(path, "states", ()):
        cells = zip(row.spellings, row.values.values(), strict=True)
        state = {name: cell for name, cell in cells if not _is_left_out(name)}
        if not state:
            raise InputError(f"states: {row.place} has no column for `reset`. Give it one for each of its parameters.")
        states.append(json.loads(redact(json.dumps(state, default=str)), parse_constant=lambda _: None))
    return states


def _is_left_out(name: str) -> bool:
    return column_name(name) in _ABOUT_A_TASK or is_secret_name(name)


def read_examples(path: str) -> list[str]:
    """A .txt file has one request on each line, and any other is a data file with a column of them."""
    if path.lower().endswith(".txt"):
        return _lines(path)
    requests = []
    for row in _rows(path, "examples", _REQUESTS):
        request = cell_of(row.values, *_REQUESTS)
        if not isinstance(request, str):
            raise InputError(
                f"examples: {row.place} has no text in a column `prompt`. Add that column, or write one request on "
                "each line of a .txt file."
            )
        requests.append(request.strip())
    return requests


def _lines(path: str) -> list[str]:
    file = Path(path).expanduser()
    try:
        with open_text(file, find_encoding(file)) as text:
            requests = [" ".join(line.split()) for line in lines(text, file) if line.strip()]
    except (OSError, UnicodeError) as error:
        raise InputError(f"examples={path} cannot be read: {first_line(error)}.") from None
    if not requests:
        raise InputError(f"examples={path} is empty. Write one request on each line.")
    return requests


def _rows(path: str, option: str, known: tuple[str, ...]) -> list[Row]:
    rows = list(Source(path, known, setting=option).rows())
    if not rows:
        raise InputError(f"{option}={path} has no rows.")
    for row in rows:
        if row.error:
            raise InputError(f"{option}: {row.place}: {row.error}.")
    return rows
