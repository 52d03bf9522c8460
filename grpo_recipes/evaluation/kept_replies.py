"""Keeps a server's replies as they come, so that an evaluation which failed goes on without asking twice."""

import hashlib
import json
import threading
from pathlib import Path
from typing import Any

from grpo_recipes.store.files import read_lines, write_lines
from grpo_recipes.system.disk import reporting_full_disk


def digest_of(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:24]


class KeptReplies:
    """A file with one JSON value for each key."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._lock = threading.Lock()
        self._values: dict[str, Any] = dict(read_lines(path, lambda line: (line["key"], line["value"]), True))
        # Without a last line that a kill has left unfinished, which would spoil the next one.
        write_lines(path, ({"key": key, "value": value} for key, value in self._values.items()))

    def __len__(self) -> int:
        return len(self._values)

    def get(self, key: object) -> Any:
        return self._values.get(digest_of(key))

    def add(self, key: object, value: object) -> None:
        line = json.dumps({"key": digest_of(key), "value": value})
        with self._lock, reporting_full_disk(self._path.parent), self._path.open("a", encoding="utf-8") as file:
            print(line, file=file)
