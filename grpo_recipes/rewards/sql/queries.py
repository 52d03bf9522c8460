"""Runs queries on SQLite, which may only read."""

import functools
import itertools
import sqlite3
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from grpo_recipes.rewards.sql.copies import altered_copies, is_small, quoted
from grpo_recipes.rewards.sql.order import Shape, fits_the_ties

MAX_ROWS = 100_000
_LONGEST_VALUE = 10_000_000
_READING = (sqlite3.SQLITE_SELECT, sqlite3.SQLITE_READ, sqlite3.SQLITE_FUNCTION, sqlite3.SQLITE_RECURSIVE)
_FAILURES = (sqlite3.Error, ValueError, OverflowError)
_COPIES = 3
_MOST_COLUMNS = 20
_WAYS = ("ASC", "DESC")
Rows = list[tuple[object, ...]]


def inspect(file: str | None, ddl: str | None, query: str) -> dict[str, object]:
    """The database's definitions, or an `error`, or the `flaw` of a query that runs."""
    try:
        database = _open(file, ddl)
    except _FAILURES as error:
        return {"error": f"the database cannot be read ({error})"}
    try:
        _gold_rows(database, query)
    except _FAILURES as error:
        return {"error": str(error)}
    tables = {quoted(table) for table, _ in _columns_read(database, query)}
    if tables and not any(database.execute(f"SELECT 1 FROM {table} LIMIT 1").fetchall() for table in tables):
        flaw = "the tables that its query reads have no rows, so a wrong query would give the same result. Add INSERTs"
        return {"flaw": flaw}
    listing = "SELECT sql FROM sqlite_master WHERE type IN ('table', 'view') AND name NOT LIKE 'sqlite_%'"
    return {"schema": "\n".join(" ".join(sql.split()) + ";" for (sql,) in database.execute(listing))}


def obstacle(file: str | None, ddl: str | None, query: str) -> str | None:
    """Why the result of a gold query that runs cannot tell right from wrong."""
    database = _open(file, ddl)
    if not _is_settled(database, query):
        return "gold query depends on a tie or on chance"
    if not _gold_rows(database, query) and _columns_read(database, query) and not _telling_copies(database, query):
        return "gold query finds nothing"
    return None


def compare(file: str | None, ddl: str | None, gold: str, query: str) -> dict[str, object]:
    """`overlap` is the F1 of the rows, whatever their order or that of their columns."""
    try:
        database = _open(file, ddl)
        expected = _gold_rows(database, gold)
    except _FAILURES as error:
        return {"gold_error": str(error)}
    try:
        rows = _rows(database, query)
        if not _columns_read(database, query) and _columns_read(database, gold):
            return {"constant": True}
        same = _is_result(database, gold, rows)
        same = same and all(_is_result(copy, gold, _rows(copy, query)) for copy in _telling_copies(database, gold))
    except _FAILURES as error:
        return {"error": str(error)}
    ours, theirs = (Counter(tuple(sorted(row, key=repr)) for row in found) for found in (rows, expected))
    return {"same": same, "overlap": 2 * (ours & theirs).total() / max(len(rows) + len(expected), 1)}


def _is_result(database: sqlite3.Connection, gold: str, rows: Rows) -> bool:
    """Whether SQL allows the gold query to give these rows."""
    expected = _gold_rows(database, gold)
    shape = Shape.of(gold)
    if rows == expected or (not shape.ordered and Counter(rows) == Counter(expected)):
        return True
    if len(rows) != len(expected) or not (shape.ordered or shape.limit) or shape.offset is None:
        return False
    try:
        whole = [_gold_rows(database, shape.with_ties_broken(len(expected[0]), way)) for way in _WAYS]
    except _FAILURES:
        return False
    return fits_the_ties(rows, shape.offset, *whole)


def _is_settled(database: sqlite3.Connection, gold: str) -> bool:
    try:
        return all(_is_result(database, gold, rows) for rows in _other_results(database, gold))
    except _FAILURES:
        return False


def _other_results(database: sqlite3.Connection, query: str) -> Iterator[Rows]:
    """Its rows on a second run, with its tables reversed, and with each subquery's ties broken each way."""
    yield _rows(database, query)
    with suppress(*_FAILURES):  # A table without row ids.
        yield _rows_from_reversed_tables(database, query)
    shape = Shape.of(query)
    for subquery, way in itertools.product(range(len(shape.inner)), _WAYS):
        # Only SQLite knows how many columns a subquery has. It refuses to sort by one more.
        with suppress(*_FAILURES):
            for columns in range(1, _MOST_COLUMNS):
                yield _rows(database, shape.with_inner_tie_broken(subquery, columns, way))


def _rows_from_reversed_tables(database: sqlite3.Connection, query: str) -> Rows:
    """Temporary views hide the tables. They have no indexes, so a large database is read as it is."""
    tables = {quoted(table) for table, _ in _columns_read(database, query)}
    try:
        with _unguarded(database):
            if is_small(database):
                for name in tables:
                    reversed_rows = f"SELECT * FROM main.{name} ORDER BY rowid DESC LIMIT -1"
                    database.execute(f"CREATE TEMP VIEW {name} AS {reversed_rows}")
        return _rows(database, query)
    finally:
        with _unguarded(database):
            for name in tables:
                database.execute(f"DROP VIEW IF EXISTS temp.{name}")


@functools.lru_cache(maxsize=4)
def _telling_copies(database: sqlite3.Connection, gold: str) -> list[sqlite3.Connection]:
    """Where the gold query finds nothing, most wrong queries agree with it. In these copies it finds something."""
    if not _is_nothing(_gold_rows(database, gold)):
        return []
    columns = _columns_read(database, gold)
    telling = []
    with _unguarded(database):
        for copy in altered_copies(database, gold, columns):
            _confine(copy)
            with suppress(*_FAILURES):
                if not _is_nothing(_rows(_guarded(copy), gold)) and _is_settled(copy, gold):
                    telling.append(copy)
            if len(telling) == _COPIES:
                break
    return telling


def _is_nothing(rows: Rows) -> bool:
    """A count or a sum over no rows gives one row, of zeros or nulls."""
    return len(rows) <= 1 and not any(cell for row in rows for cell in row)


def _columns_read(database: sqlite3.Connection, query: str) -> set[tuple[str, str]]:
    """Each with its table. `count(*)` reads a column without a name."""
    read = set()

    def note(action: int, table: str | None, column: str | None, *more: str | None) -> int:
        if table and action == sqlite3.SQLITE_READ:
            read.add((table.lower(), column or ""))
        return _only_reading(action, table, column, *more)

    database.set_authorizer(note)
    try:
        database.execute(f"EXPLAIN {query}").fetchall()
    finally:
        database.set_authorizer(_only_reading)
    names = {name.lower(): name for (name,) in database.execute("SELECT name FROM sqlite_master WHERE type = 'table'")}
    return {(names[table], column) for table, column in read if table in names}


@functools.lru_cache(maxsize=16)
def _gold_rows(database: sqlite3.Connection, query: str) -> Rows:
    return _rows(database, query)


def _rows(database: sqlite3.Connection, query: str) -> Rows:
    cursor = database.execute(query)
    try:
        rows = cursor.fetchmany(MAX_ROWS + 1)
        if cursor.description is None:
            raise ValueError("it is not a query")
        if len(rows) > MAX_ROWS:
            raise ValueError(f"it gives more than {MAX_ROWS:,} rows")
    finally:
        cursor.close()
    # Sums in another order differ in their last digits.
    return [tuple(_rounded(cell) if type(cell) is float else cell for cell in row) for row in rows]


def _rounded(number: float) -> float:
    return number if number.is_integer() else float(f"{number:.12g}")


@functools.lru_cache(maxsize=16)
def _open(file: str | None, ddl: str | None) -> sqlite3.Connection:
    database = sqlite3.connect(f"{Path(file).absolute().as_uri()}?mode=ro" if file else ":memory:", uri=True)
    _confine(database)
    if ddl:
        database.set_authorizer(lambda action, *_: sqlite3.SQLITE_IGNORE if action == sqlite3.SQLITE_PRAGMA else 0)
        database.executescript(ddl)
    return _guarded(database)


def _confine(database: sqlite3.Connection) -> None:
    database.text_factory = lambda text: text.decode(errors="replace")
    database.execute("PRAGMA temp_store = MEMORY")
    database.setlimit(sqlite3.SQLITE_LIMIT_LENGTH, _LONGEST_VALUE)
    database.setlimit(sqlite3.SQLITE_LIMIT_ATTACHED, 0)


def _guarded(database: sqlite3.Connection) -> sqlite3.Connection:
    """From here on, it can only be read."""
    database.isolation_level = None
    with _unguarded(database):
        # SQLite sets these up on first use, which would look like a write.
        database.execute("SELECT 1 FROM sqlite_master, json_each('[]'), json_tree('[]')").fetchall()
    return database


@contextmanager
def _unguarded(database: sqlite3.Connection) -> Iterator[None]:
    """For our own statements."""
    database.set_authorizer(None)
    try:
        yield
    finally:
        database.set_authorizer(_only_reading)


def _only_reading(action: int, _first: str | None, second: str | None, *_: object) -> int:
    unsafe = action == sqlite3.SQLITE_FUNCTION and second in ("load_extension", "fts3_tokenizer")
    return sqlite3.SQLITE_OK if action in _READING and not unsafe else sqlite3.SQLITE_DENY
