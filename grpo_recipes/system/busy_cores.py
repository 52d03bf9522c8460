"""Lets OpenMP's threads sleep between operations while another program wants the cores, and spin while none does.

Spinning is the quicker way on idle cores. On busy ones, it keeps the thread that is waited for from running, and a step
takes ten times as long. GNU's OpenMP reads its settings only once, but it spins only briefly whenever it has more
threads than there are cores. So idle threads are added. Those that compute stay as many, and so the results are equal.
"""

import math
import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import torch

from grpo_recipes.system.host import OWN_WAITING, usable_cores

_LOOK_SECONDS = 0.5
# The cores are busy if our threads have waited for one during this share of the time.
_BUSY_SHARE = 0.2
# Sleeping in vain costs little and spinning in vain much, so spinning returns only after so many calm looks.
_CALM_LOOKS = 2
# torch gives an operation of this size to all its threads.
_PARALLEL_SIZE = 1 << 20


@contextmanager
def yielding_to_other_programs() -> Iterator[None]:
    if torch.get_num_threads() == 1 or os.environ.keys() & OWN_WAITING:
        yield
        return
    ended = threading.Event()
    threading.Thread(target=_watch, args=(_busy_looks(ended),), daemon=True).start()
    try:
        yield
    finally:
        ended.set()


def _watch(looks: Iterator[bool]) -> None:
    for busy in looks:
        if busy:
            with short_spin():
                _await_calm(looks)


def _await_calm(looks: Iterator[bool]) -> None:
    calm = 0
    for busy in looks:
        calm = 0 if busy else calm + 1
        if calm == _CALM_LOOKS:
            return


def _busy_looks(ended: threading.Event) -> Iterator[bool]:
    before = _seconds_waited()
    while not ended.wait(_LOOK_SECONDS):
        now = _seconds_waited()
        yield now - before > _BUSY_SHARE * _LOOK_SECONDS
        before = now


def _seconds_waited() -> float:
    """For a core, by all our threads together. Only Linux tells."""
    nanoseconds = 0
    for file in Path("/proc/self/task").glob("*/schedstat"):
        with suppress(OSError):  # The thread has ended.
            nanoseconds += int(file.read_bytes().split()[1])
    return nanoseconds / 1e9


@contextmanager
def short_spin() -> Iterator[None]:
    """Each thread that has computed keeps a team of OpenMP's threads until it ends."""
    released = threading.Event()

    def keep_a_team() -> None:
        torch.ones(_PARALLEL_SIZE, dtype=torch.uint8)
        released.wait()

    teams = math.ceil(usable_cores() / (torch.get_num_threads() - 1))
    for _ in range(teams):
        threading.Thread(target=keep_a_team, daemon=True).start()
    try:
        yield
    finally:
        released.set()
