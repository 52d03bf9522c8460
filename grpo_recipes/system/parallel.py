"""Spreads work over threads, within a rank's share of the cores."""

import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from grpo_recipes.system.host import usable_cores

Input = TypeVar("Input")
Output = TypeVar("Output")


def in_parallel(function: Callable[[Input], Output], items: list[Input], workers: int | None) -> list[Output]:
    """In threads, for work that waits on other processes. By default each rank takes its share of the cores."""
    workers = workers or share_of_cores()
    if workers <= 1 or len(items) <= 1:
        return [function(item) for item in items]
    with ThreadPoolExecutor(workers) as pool:
        return list(pool.map(function, items))


def share_of_cores() -> int:
    return max(1, min(16, usable_cores() // int(os.environ.get("LOCAL_WORLD_SIZE", 1))))
