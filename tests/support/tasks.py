"""Rows of every task, each with a request of its own in the tiny models' words."""

import itertools
import sqlite3
from contextlib import closing

from tests.support import models, runs

REQUESTS = [" ".join(words) for words in itertools.permutations("abcd", 3)]
ANSWERS = {
    "sql": lambda n: {"sql": f"SELECT age + {n} FROM pet", "database": "pets.db"},
    "code": lambda n: {"tests": f"assert f() == {n}", "solution": f"def f(): return {n}"},
    "schema": lambda n: {"schema": {"const": [n]}, "example": [n]},
    "math": lambda n: {"answer": n},
    "extraction": lambda n: {"fields": {"n": n}},
}


def write_rows(folder, task, count=8):
    with closing(sqlite3.connect(folder / "pets.db")) as database:
        database.executescript("CREATE TABLE IF NOT EXISTS pet AS SELECT 3 AS age")
    rows = [{"question": f"{request} {task}", **ANSWERS[task](n % 2)} for n, request in enumerate(REQUESTS[:count])]
    return runs.write_jsonl(folder / f"{task}.jsonl", rows)


def write_speaker(folder):
    """A tiny model with a word that is the whole right answer to every other row of a task."""
    models.make_model("llama").save_pretrained(folder)
    replies = ["```sql\nSELECT age FROM pet\n```", "```python\ndef f(): return 0\n```", "[0]", "\\boxed{0}", '{"n": 0}']
    models.make_tokenizer(words=[*models.WORDS[: -len(replies)], *replies]).save_pretrained(folder)
    return folder
