"""What the ranks do together with checkpoints. Only rank 0 writes a manifest, since nodes may sync to one bucket."""

from pathlib import Path

from grpo_recipes.core import ranks
from grpo_recipes.store import checkpoints
from grpo_recipes.store.folder import RunFolder
from grpo_recipes.store.status import Status


def rewind_to_checkpoint(folder: RunFolder, status: Status) -> Path | None:
    """Finds the newest checkpoint that all ranks can resume from, and takes the run folder back to it."""
    root = folder.checkpoints
    mine = checkpoints.whole_steps(root) if ranks.leads_node() else None
    whole = set.intersection(*(found for found in ranks.gather(mine) if found is not None))
    step = max(whole, default=0)
    checkpoint = checkpoints.at_step(root, step) if step else None
    if status.writes:
        goes_on = f"The run goes on from step {step}" if step else "The run starts again"
        broken = checkpoints.saved_steps(root) - whole
        if step < (reported := folder.read_state()["checkpoint"]) and reported not in broken:
            status.warn(f"checkpoint-{reported} was saved, and did not reach this job. {goes_on}.")
        for other in sorted(broken):
            cause = checkpoints.damage(checkpoints.at_step(root, other)) or "another node lacks a part of it"
            place = checkpoints.set_aside(root, other).relative_to(folder.path)
            status.warn(f"checkpoint-{other} cannot be resumed ({cause}), and is now kept as {place}. {goes_on}.")
        folder.restore_history(checkpoint)
    elif ranks.keeps_disk():
        # This node has only copies of what rank 0 has just set aside.
        checkpoints.delete(root, checkpoints.saved_steps(root) - whole)
    status.update(resumed_from_step=step, checkpoint=step)
    ranks.barrier()
    return checkpoint


def seal_and_prune(root: Path, step: int, count: int | None, best: int | None) -> None:
    """Called once this rank has saved the step. Keeps the newest `count` checkpoints, and that of the best step."""
    checkpoint, leads = checkpoints.at_step(root, step), ranks.leads_node()
    if ranks.rank() == 0:
        RunFolder(root.parent).copy_history(checkpoint)
    ranks.barrier()
    listings = ranks.gather(checkpoints.list_files(checkpoint) if leads else {})
    uploading = set[int]().union(*ranks.gather(checkpoints.uploading_steps(root) if leads else set()))
    replaced = []
    if ranks.rank() == 0:
        checkpoints.seal(checkpoint, listings)
        replaced = checkpoints.replaced_steps(root, count, uploading)
    replaced = ranks.gather(replaced)[0]
    if ranks.keeps_disk():
        checkpoints.delete(root, (old for old in replaced if old != best))
