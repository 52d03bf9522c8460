"""Finds the checkpoint that all ranks can resume from, and takes the run folder back to it."""

from pathlib import Path

from grpo_recipes.core import ranks
from grpo_recipes.store import checkpoints
from grpo_recipes.store.folder import RunFolder
from grpo_recipes.store.status import Status


def rewind_to_checkpoint(folder: RunFolder, status: Status) -> Path | None:
    mine = checkpoints.whole_steps(folder.checkpoints) if ranks.leads_node() else None
    steps = set.intersection(*(found for found in ranks.gather(mine) if found is not None))
    step = max(steps, default=0)
    checkpoint = checkpoints.at_step(folder.checkpoints, step) if step else None
    if ranks.keeps_disk():
        checkpoints.keep_only(folder.checkpoints, steps)
    if status.writes:
        folder.restore_history(checkpoint)
    status.update(resumed_from_step=step, checkpoint=step)
    ranks.barrier()
    return checkpoint
