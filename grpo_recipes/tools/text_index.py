"""A full-text index of a person's documents, with SQLite's FTS5: stemmed words, ranked by BM25."""

import functools
import re
import sqlite3
import textwrap
import threading
from collections.abc import Iterator
from pathlib import Path

from grpo_recipes.core.errors import InputError, first_line
from grpo_recipes.data.files.source import Source
from grpo_recipes.data.files.text import find_encoding, open_text

_SETTING = "tools.use.web_search.documents"
_PROSE = (".txt", ".md", ".rst")
_TABLES = (".json", ".jsonl", ".csv", ".tsv", ".parquet", ".gz")
_PASSAGE_CHARACTERS = 600
_MOST_WORDS = 32


class TextIndex:
    def __init__(self, path: Path) -> None:
        self._lock = threading.Lock()
        self._database = sqlite3.connect(":memory:", check_same_thread=False)
        self._database.execute("CREATE VIRTUAL TABLE passages USING fts5(title, text, tokenize='porter unicode61')")
        rows = ((title, passage) for title, text in _documents(path) for passage in _passages(text))
        if self._database.executemany("INSERT INTO passages VALUES (?, ?)", rows).rowcount <= 0:
            raise InputError(f"{_SETTING}={path}: no text was found. Use .txt or .md files, or rows with a `text`.")

    def search(self, query: str, results: int) -> list[tuple[str, str]]:
        # Each word is quoted, so that nothing in a query is FTS5's own syntax.
        words = " OR ".join(f'"{word}"' for word in re.findall(r"[^\W_]+", query)[:_MOST_WORDS])
        statement = "SELECT title, text FROM passages WHERE passages MATCH ? ORDER BY rank, rowid LIMIT ?"
        with self._lock:
            return self._database.execute(statement, (words, results)).fetchall() if words else []


@functools.cache
def open_index(name: str) -> TextIndex:
    path = Path(name).expanduser()
    if not path.exists():
        raise InputError(f"{_SETTING}={name}: no such file or folder. The working folder is {Path.cwd()}.")
    try:
        return TextIndex(path)
    except (OSError, UnicodeError) as error:
        raise InputError(f"{_SETTING}={name}: a document cannot be read ({first_line(error)}).") from error


def _documents(path: Path) -> Iterator[tuple[str, str]]:
    for file in sorted(path.rglob("*")) if path.is_dir() else [path]:
        if not file.is_file() or any(part.startswith(".") for part in file.relative_to(path).parts):
            continue
        if file.suffix.lower() in _PROSE:
            with open_text(file, find_encoding(file)) as text:
                yield file.stem, text.read()
        elif file.suffix.lower() in _TABLES:
            for row in Source(str(file), ("title", "text", "content"), setting=_SETTING).rows():
                content = row.values.get("text", row.values.get("content"))
                if not isinstance(content, str):
                    raise InputError(f"{_SETTING}: {row.place}: {row.error or 'needs a `text`'}.")
                yield str(row.values.get("title") or file.stem), content


def _passages(text: str) -> Iterator[str]:
    """Paragraphs, with short ones joined and long ones cut."""
    passage = ""
    for paragraph in re.split(r"\n[ \t\r]*\n", text):
        for piece in textwrap.wrap(" ".join(paragraph.split()), _PASSAGE_CHARACTERS):
            if passage and len(passage) + len(piece) > _PASSAGE_CHARACTERS:
                yield passage
                passage = ""
            passage = f"{passage} {piece}".lstrip()
    if passage:
        yield passage
