"""Makes copies of a database in which some cells hold the values that a query looks for."""

import random
import re
import sqlite3
from collections.abc import Iterator
from contextlib import suppress

_TRIES = 40
_ALTERED_ROWS = 200
_LARGEST_BYTES = 5 << 20
_LITERAL = re.compile(r"""'((?:[^']|'')*+)'|"([^"]*+)"|(?<![\w.])(-?\d{1,15}(?:\.\d+)?)""")


def altered_copies(
    database: sqlite3.Connection, query: str, columns: set[tuple[str, str]]
) -> Iterator[sqlite3.Connection]:
    """Always the same ones, and none of a large database. Keys stay, since a right query may rely on them."""
    free = [(table, column) for table, column in sorted(columns) if column and column not in _keys(database, table)]
    if not (free and is_small(database)):
        return
    texts, numbers = _literals(query)
    for seed in range(_TRIES):
        chance = random.Random(seed)
        copy = sqlite3.connect(":memory:", isolation_level=None)
        database.backup(copy)
        for table, column in free:
            with suppress(sqlite3.Error):  # A generated column, or a table without row ids.
                _alter(copy, quoted(table), quoted(column), texts, numbers, chance)
        yield copy


def is_small(database: sqlite3.Connection) -> bool:
    ((size,),) = database.execute("SELECT page_count * page_size FROM pragma_page_count, pragma_page_size")
    return bool(size <= _LARGEST_BYTES)


def quoted(name: str) -> str:
    return '"{}"'.format(name.replace('"', '""'))


def _alter(
    copy: sqlite3.Connection, table: str, column: str, texts: list[str], numbers: list[float], chance: random.Random
) -> None:
    """A cell gets one of the query's values that is of its own type, or the value of another row."""
    cells = copy.execute(f"SELECT rowid, {column} FROM {table} LIMIT {_ALTERED_ROWS}").fetchall()
    present = [value for _, value in cells]
    sought: list[str] | list[float] = texts if any(isinstance(value, str) for value in present) else numbers
    for row, _ in chance.sample(cells, chance.randint(0, len(cells))):
        value = chance.choice(chance.choice([sought or present, present]))
        copy.execute(f"UPDATE OR IGNORE {table} SET {column} = ? WHERE rowid = ?", (value, row))


def _literals(query: str) -> tuple[list[str], list[float]]:
    """With each number come its neighbours, which tell > from >=."""
    texts: list[str] = []
    numbers: list[float] = []
    for single, double, digits in _LITERAL.findall(query):
        if digits:
            number = float(digits) if "." in digits else int(digits)
            numbers += [number - 1, number, number + 1]
        else:
            texts.append((single or double).replace("''", "'").replace("%", ""))
    return texts or [str(number) for number in numbers], numbers


def _keys(database: sqlite3.Connection, table: str) -> set[str]:
    listing = 'SELECT name FROM pragma_table_info(?) WHERE pk UNION SELECT "from" FROM pragma_foreign_key_list(?)'
    return {name for (name,) in database.execute(listing, (table, table))}
