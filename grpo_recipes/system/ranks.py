"""The few collective operations that workers need. With one process they do nothing."""

import os
from typing import Any, TypeVar

import torch.distributed as distributed

T = TypeVar("T")


def rank() -> int:
    return distributed.get_rank() if distributed.is_initialized() else 0


def world_size() -> int:
    return distributed.get_world_size() if distributed.is_initialized() else 1


def leads_node() -> bool:
    return int(os.environ.get("LOCAL_RANK", 0)) == 0


def keeps_disk() -> bool:
    """Whether this is the one rank that writes and tidies the run folder on its disk."""
    return leads_node() if os.environ.get("GRPO_RECIPES_DISK_PER_NODE") else rank() == 0


def shares_disk_with_rank_0() -> bool:
    """All ranks call this together. A node's ranks follow one another."""
    return sum(gather(keeps_disk())[: rank() + 1]) == 1


def gather(value: T) -> list[T]:
    """Every rank's value, on every rank."""
    if world_size() == 1:
        return [value]
    values: list[Any] = [None] * world_size()
    distributed.all_gather_object(values, value)
    return values


def my_share(values: list[T]) -> list[T]:
    """This rank's part of values that divide evenly. Gathering the parts gives the values again."""
    count = len(values) // world_size()
    return values[rank() * count : (rank() + 1) * count]


def barrier() -> None:
    gather(None)


def broadcast(value: T) -> T:
    """Rank 0's value, on every rank."""
    values = [value]
    if world_size() > 1:
        distributed.broadcast_object_list(values)
    return values[0]
