"""Runs queries on SQLite, which may only read."""

import functools
import sqlite3
from collections import Counter
from contextlib import suppress
from pathlib import Path

from grpo_recipes.rewards.bounded.sql_order import Shape, fits_the_ties

MAX_ROWS = 100_000
_LONGEST_VALUE = 10_000_000
_READING = (sqlite3.SQLITE_SELECT, sqlite3.SQLITE_READ, sqlite3.SQLITE_FUNCTION, sqlite3.SQLITE_RECURSIVE)
_FAILURES = (sqlite3.Error, ValueError, OverflowError)
_WAYS = ("ASC", "DESC")
Rows = list[tuple[object, ...]]


def inspect(file: str | None, ddl: str | None, query: str) -> dict[str, object]:
    """The database's definitions and the query's number of rows, or an `error`, or the `flaw` of a query that runs."""
    try:
        database = _open(file, ddl)
    except _FAILURES as error:
        return {"error": f"the database cannot be read ({error})"}
    try:
        rows = _gold_rows(file, ddl, query)
    except _FAILURES as error:
        return {"error": str(error)}
    if flaw := _empty_tables(database, query):
        return {"flaw": flaw}
    listing = "SELECT sql FROM sqlite_master WHERE type IN ('table', 'view') AND name NOT LIKE 'sqlite_%'"
    schema = "\n".join(" ".join(sql.split()) + ";" for (sql,) in database.execute(listing))
    tied = any(Counter(other) != Counter(rows) for other in _other_choices(file, ddl, query))
    return {"rows": len(rows), "schema": schema, "tied": tied}


def _empty_tables(database: sqlite3.Connection, query: str) -> str | None:
    read: set[str | None] = set()

    def note(action: int, table: str | None, *more: str | None) -> int:
        read.add(table.lower() if table and action == sqlite3.SQLITE_READ else None)
        return _only_reading(action, table, *more)

    database.set_authorizer(note)
    try:
        database.execute(f"EXPLAIN {query}").fetchall()
    finally:
        database.set_authorizer(_only_reading)
    names = [name for (name,) in database.execute("SELECT name FROM sqlite_master WHERE type = 'table'")]
    quoted = ['"{}"'.format(name.replace('"', '""')) for name in names if name.lower() in read]
    if quoted and not any(database.execute(f"SELECT 1 FROM {name} LIMIT 1").fetchall() for name in quoted):
        return "the tables that its query reads have no rows, so a wrong query would give the same result. Add INSERTs"
    return None


def _other_choices(file: str | None, ddl: str | None, query: str) -> list[Rows]:
    """The results with the first and with the last of the rows that tie at a subquery's LIMIT."""
    with suppress(*_FAILURES):
        shape = Shape.of(query)
        return [_gold_rows(file, ddl, shape.with_inner_ties_broken(way)) for way in _WAYS if shape.inner]
    return []


def compare(file: str | None, ddl: str | None, gold: str, query: str) -> dict[str, object]:
    """`overlap` is the F1 of the rows, whatever their order or that of their columns."""
    try:
        expected = _gold_rows(file, ddl, gold)
    except _FAILURES as error:
        return {"gold_error": str(error)}
    try:
        rows = _rows(_open(file, ddl), query)
    except _FAILURES as error:
        return {"error": str(error)}
    ours, theirs = (Counter(tuple(sorted(row, key=repr)) for row in found) for found in (rows, expected))
    shape = Shape.of(gold)
    choices = [expected, *_other_choices(file, ddl, gold)]
    same = any(rows == choice if shape.ordered else Counter(rows) == Counter(choice) for choice in choices)
    if not same and rows and len(rows) == len(expected) and (shape.ordered or shape.limit) and shape.offset is not None:
        with suppress(*_FAILURES):
            whole = [_gold_rows(file, ddl, shape.with_ties_broken(len(expected[0]), way)) for way in _WAYS]
            same = fits_the_ties(rows, shape.offset, *whole)
    return {"same": same, "overlap": 2 * (ours & theirs).total() / max(len(rows) + len(expected), 1)}


@functools.lru_cache(maxsize=16)
def _gold_rows(file: str | None, ddl: str | None, query: str) -> Rows:
    return _rows(_open(file, ddl), query)


def _rows(database: sqlite3.Connection, query: str) -> Rows:
    cursor = database.execute(query)
    try:
        rows = cursor.fetchmany(MAX_ROWS + 1)
        if cursor.description is None or len(rows) > MAX_ROWS:
            raise ValueError(f"it gives more than {MAX_ROWS:,} rows" if rows else "it is not a query")
    finally:
        cursor.close()
    # Sums in another order differ in their last digits.
    return [tuple(_rounded(cell) if type(cell) is float else cell for cell in row) for row in rows]


def _rounded(number: float) -> float:
    return number if number.is_integer() else float(f"{number:.12g}")


@functools.lru_cache(maxsize=16)
def _open(file: str | None, ddl: str | None) -> sqlite3.Connection:
    database = sqlite3.connect(f"{Path(file).absolute().as_uri()}?mode=ro" if file else ":memory:", uri=True)
    database.text_factory = lambda text: text.decode(errors="replace")
    database.execute("PRAGMA temp_store = MEMORY")
    database.setlimit(sqlite3.SQLITE_LIMIT_LENGTH, _LONGEST_VALUE)
    database.setlimit(sqlite3.SQLITE_LIMIT_ATTACHED, 0)
    if ddl:
        database.set_authorizer(lambda action, *_: sqlite3.SQLITE_IGNORE if action == sqlite3.SQLITE_PRAGMA else 0)
        database.executescript(ddl)
    # SQLite sets these up on first use, which would look like a write.
    database.execute("SELECT 1 FROM sqlite_master, json_each('[]'), json_tree('[]')").fetchall()
    database.isolation_level = None
    database.set_authorizer(_only_reading)
    return database


def _only_reading(action: int, _first: str | None, second: str | None, *_: object) -> int:
    unsafe = action == sqlite3.SQLITE_FUNCTION and second in ("load_extension", "fts3_tokenizer")
    return sqlite3.SQLITE_OK if action in _READING and not unsafe else sqlite3.SQLITE_DENY
