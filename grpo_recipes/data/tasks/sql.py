"""Rows with a question, a gold query, and a database: Spider's, a file of SQLite's, or DDL."""

import re
from pathlib import Path

from grpo_recipes.data.files.row import Cells
from grpo_recipes.data.parsing.cells import has_any
from grpo_recipes.data.parsing.values import BadRow, Unwanted, as_text, first_of
from grpo_recipes.data.tasks import QUESTIONS, Problem, required_text
from grpo_recipes.rewards.bounded.pool import LimitExceeded, call

_DATABASES = ("database", "db_path", "db_id", "ddl", "sql_context")
COLUMNS = ("sql", "query", *_DATABASES)
PRIORITY = 50
# Half of the reward's default, which covers the gold query and the model's.
_GOLD_SECONDS = 2.5
# Looking for ties runs it several times more.
_TIE_SECONDS = 20
_DDL = re.compile(r"\s*CREATE\s", re.IGNORECASE)
_INSTRUCTION = "Answer the question with one SQLite query, in a ```sql block. The database has these tables:"


def matches(row: Cells) -> bool:
    return has_any(row, *_DATABASES) or bool(_ddl_column(row))


def read(row: Cells, folder: Path) -> Problem:
    # Spider's `sql` is a parse of its `query`.
    names = ("sql", "query", "answer") if isinstance(dict.get(row, "sql"), str) else ("query", "answer")
    column = first_of(row, *names) or "sql"
    query = required_text(row, column)
    question = required_text(row, *(name for name in (*QUESTIONS, "sql_prompt") if name != column))
    database = _database(row, folder)
    try:
        found = call("sql", "inspect", database.get("file"), database.get("ddl"), query, seconds=_GOLD_SECONDS)
    except LimitExceeded:
        found = {"error": f"it takes more than {_GOLD_SECONDS} s, or too much memory"}
    if "error" in found:
        raise BadRow(f"the gold query fails: {found['error']}", "gold query fails")
    if "flaw" in found:
        raise BadRow(found["flaw"], "gold query cannot judge")
    obstacle = _obstacle(database, query)
    if obstacle:
        raise Unwanted(obstacle)
    answer = {"sql": query, **database}
    return Problem(question=question, answer=answer, instruction=_INSTRUCTION, context=found["schema"])


def _obstacle(database: dict[str, str], query: str) -> str | None:
    try:
        return call("sql", "obstacle", database.get("file"), database.get("ddl"), query, seconds=_TIE_SECONDS)
    except LimitExceeded:
        return "gold query is too slow to check for ties"


def _ddl_column(row: Cells) -> str | None:
    """Published datasets keep their tables' definitions under several names."""
    found = (name for name in ("schema", "context", "database") if _DDL.match(str(dict.get(row, name))))
    return first_of(row, "ddl", "sql_context") or next(found, None)


def _database(row: Cells, folder: Path) -> dict[str, str]:
    column = _ddl_column(row)
    if column:
        return {"ddl": as_text(row[column], f"`{column}`")}
    text = required_text(row, *_DATABASES).strip()
    if first_of(row, *_DATABASES) == "db_id":
        places = [home / text / f"{text}.sqlite" for home in _homes(folder)]
    else:
        places = [folder / text, Path(text)]
    try:
        file = next((place for place in places if place.expanduser().is_file()), None)
    except (OSError, RuntimeError):
        file = None
    if not file:
        raise BadRow(f"there is no database at {places[0]}", "no database")
    return {"file": str(file.expanduser().resolve())}


def _homes(folder: Path) -> list[Path]:
    """Spider has database/ and test_database/. BIRD has dev_databases/, which some of its archives nest."""
    return [folder / "database", *sorted(folder.glob("*database*")), *sorted(folder.glob("*/*databases"))]
