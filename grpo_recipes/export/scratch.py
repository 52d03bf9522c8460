"""The folder in which an export is written before it gets its name. It may hold gigabytes."""

import shutil
import signal
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from grpo_recipes.store.lock import holder, lock_folder
from grpo_recipes.system.signals import handled_by

_PREFIX = ".grpo-recipes-export-"


@contextmanager
def scratch_beside(target: Path) -> Iterator[Path]:
    """A new, empty folder with the target's name. Those that killed exports left in this place are removed."""
    _remove_abandoned(target.parent)
    with (
        # Without a handler, it ends the process at once.
        handled_by(lambda number, _: sys.exit(128 + number), signal.SIGTERM),
        tempfile.TemporaryDirectory(prefix=_PREFIX, dir=target.parent) as scratch,
        lock_folder(Path(scratch)),
    ):
        partial = Path(scratch, "partial", target.name)
        partial.mkdir(parents=True)
        yield partial


def _remove_abandoned(parent: Path) -> None:
    # An export holds the lock before it makes this subfolder.
    for partial in parent.glob(f"{_PREFIX}*/partial"):
        with suppress(PermissionError):  # It is another user's.
            if not holder(partial.parent):
                shutil.rmtree(partial.parent, ignore_errors=True)
