"""The file beside the rows, which keeps every reply and every finished attempt so that nothing is paid for twice."""

import fcntl
import hashlib
import json
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from grpo_recipes.core.errors import InputError
from grpo_recipes.store.files import read_lines, write_bytes
from grpo_recipes.synthesis.budget import Usage
from grpo_recipes.synthesis.checks import Removed


@dataclass
class Attempt:
    """One task, or one of the person's prompts. `removed` has a check's name and a detail for each row that it lost."""

    slot: str
    number: int
    rows: list[dict[str, Any]] = field(default_factory=list)
    removed: list[tuple[str, str]] = field(default_factory=list)

    @contextmanager
    def counting(self) -> Iterator[None]:
        """A check that fails ends the block, and is counted."""
        try:
            yield
        except Removed as removal:
            self.removed.append((removal.check.name, removal.detail))


class Progress:
    """`subject` stands for what the rows are about. Rows about different things are never mixed in one file."""

    def __init__(self, out: Path, subject: str) -> None:
        if out.is_dir():
            raise InputError(f"out={out} is a folder. Name a file, such as {out / 'rows.jsonl'}.")
        self.out = out
        self.path = out.with_name(f"{out.name}.progress")
        self._subject = subject
        self._lock = threading.Lock()
        lines = read_lines(self.path, dict, skip_damaged=True)
        own = [line for line in lines if line.get("subject") == subject]
        self.attempts = [Attempt(**line["attempt"]) for line in own if "attempt" in line]
        self.replies = {line["request"]: line["reply"] for line in own if "reply" in line}
        self.spent = sum((Usage(**line["usage"]) for line in own if "usage" in line), Usage())
        content = out.read_bytes() if out.exists() else b""
        if content and _digest(content) not in [line.get("written") for line in own]:
            raise InputError(
                f"out={out} exists, and would be replaced. It has been edited, or was not written by `synthesize` for "
                "these tools and this reward. Name another file, or move this one away."
            )

    def __enter__(self) -> "Progress":
        try:
            self.path.parent.mkdir(parents=True, exist_ok=True)
            self._file = self.path.open("a", encoding="utf-8")
        except (PermissionError, FileExistsError, NotADirectoryError) as error:
            raise InputError(f"out={self.out} cannot be written: {error.strerror}. Name another file.") from None
        try:
            fcntl.flock(self._file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            self._file.close()
            raise InputError(f"Another command is writing out={self.out}. Wait for it, or name another file.") from None
        # A kill may have left the last line unfinished.
        print(file=self._file, flush=True)
        return self

    def __exit__(self, *_: object) -> None:
        self._file.close()

    def add_reply(self, request: str, reply: dict[str, Any], usage: Usage) -> None:
        self._add(request=request, reply=reply, usage=asdict(usage))

    def add_attempt(self, attempt: Attempt) -> None:
        self.attempts.append(attempt)
        self._add(attempt=asdict(attempt))

    def write_rows(self, rows: Sequence[dict[str, Any]]) -> None:
        text = "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in rows)
        content = text.encode(errors="backslashreplace")
        self._add(written=_digest(content))
        write_bytes(self.out, content)

    def _add(self, **line: object) -> None:
        with self._lock:
            print(json.dumps({"subject": self._subject, **line}), file=self._file, flush=True)


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:24]
