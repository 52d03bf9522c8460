"""Keeps a second process out of a run folder. The kernel frees the lock however its holders end."""

import fcntl
import os
import socket
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from grpo_recipes.core.errors import InputError
from grpo_recipes.system.disk import reporting_full_disk

LOCK_NAME = ".lock"
_WORKERS_EXIT_SECONDS = 60
_held: list[int] = []


@dataclass(frozen=True)
class Holder:
    host: str
    pid: int


def holder(path: Path) -> Holder | None:
    """The live process that holds the folder."""
    try:
        with (path / LOCK_NAME).open("rb") as file:
            try:
                fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
            except BlockingIOError:
                return _live_holder(file.fileno())
    except FileNotFoundError:
        pass
    return None


def held_locks() -> tuple[int, ...]:
    """Descriptors for a child to inherit, so that the folder stays locked until the child has gone too."""
    return tuple(_held)


@contextmanager
def lock_folder(path: Path) -> Iterator[None]:
    try:
        with reporting_full_disk():
            path.mkdir(parents=True, exist_ok=True)
            descriptor = os.open(path / LOCK_NAME, os.O_RDWR | os.O_CREAT, 0o666)
    except OSError as error:
        raise InputError(f"output_dir={path}: cannot be written ({error.strerror}). Choose another folder.") from error
    try:
        _acquire(descriptor, path)
        os.ftruncate(descriptor, 0)
        with reporting_full_disk(path):
            os.pwrite(descriptor, f"{socket.gethostname()} {os.getpid()}".encode(), 0)
        _held.append(descriptor)
        try:
            yield
        finally:
            _held.remove(descriptor)
            os.ftruncate(descriptor, 0)
    finally:
        os.close(descriptor)


def _acquire(descriptor: int, path: Path) -> None:
    deadline = time.monotonic() + _WORKERS_EXIT_SECONDS
    while True:
        try:
            return fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            # With no live holder, the workers of a launcher that was just killed are on their way out.
            owner = _live_holder(descriptor)
            if owner or time.monotonic() > deadline:
                who = f"process {owner.pid} on {owner.host}" if owner else "the workers of an earlier launch"
                raise InputError(f"output_dir={path} is in use by {who}. Wait for it, or use another folder.") from None
            time.sleep(0.1)


def _live_holder(descriptor: int) -> Holder | None:
    host, _, pid = os.pread(descriptor, 256, 0).decode(errors="replace").partition(" ")
    if not pid.isdigit():
        return None
    # A process on another machine cannot be asked.
    is_alive = host != socket.gethostname() or _alive(int(pid))
    return Holder(host, int(pid)) if is_alive else None


def _alive(pid: int) -> bool:
    import psutil

    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False
