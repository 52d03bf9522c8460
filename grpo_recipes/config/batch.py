"""Derives TRL's batch settings from prompts per step, the group size and the number of devices."""

import math
from dataclasses import dataclass

from grpo_recipes.config.schema import Batch, Settings
from grpo_recipes.core.errors import InputError

DEFAULT_PER_DEVICE = 2


@dataclass(frozen=True)
class BatchLayout:
    world_size: int
    per_device: int
    accumulation: int

    @property
    def rows(self) -> int:
        return self.world_size * self.per_device * self.accumulation


def derive_batch(batch: Batch, group_size: int, world_size: int) -> BatchLayout:
    prompts = batch.prompts
    if prompts * group_size % world_size:
        raise InputError(
            f"batch.prompts_per_step={prompts} × trainer.num_generations={group_size} is {prompts * group_size} "
            f"completions, which {world_size} processes cannot share evenly. "
            f"Use batch.prompts_per_step={_nearest(prompts, group_size, world_size, least=1)}, "
            f"or trainer.num_generations={_nearest(group_size, prompts, world_size, least=2)}."
        )
    rows = prompts * group_size // world_size
    cap = min(batch.per_device or DEFAULT_PER_DEVICE, rows)
    per_device = next(size for size in range(cap, 0, -1) if rows % size == 0)
    return BatchLayout(world_size, per_device, rows // per_device)


def _nearest(value: int, other_factor: int, world_size: int, least: int) -> str:
    step = world_size // math.gcd(world_size, other_factor)
    below = value // step * step
    return " or ".join(str(candidate) for candidate in (below, below + step) if candidate >= least)


def sft_batch(settings: Settings, world_size: int) -> BatchLayout:
    """By default a step has batch.prompts_per_step rows, rounded up until the processes can share them evenly."""
    accumulation = settings.sft.get("gradient_accumulation_steps", 1)
    rows = math.ceil(settings.batch.prompts / world_size)
    return BatchLayout(world_size, settings.sft.get("per_device_train_batch_size", rows), accumulation)
