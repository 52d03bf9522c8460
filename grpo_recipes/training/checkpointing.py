"""What the ranks do together with checkpoints. Only rank 0 writes a manifest, since nodes may sync to one bucket."""

import io
import time
from collections.abc import Iterator
from pathlib import Path

from grpo_recipes.config.checkpoints import seconds_between_checkpoints
from grpo_recipes.config.schema import Settings
from grpo_recipes.store import checkpoints
from grpo_recipes.store.folder import RunFolder
from grpo_recipes.store.status import Status
from grpo_recipes.store.steps import StepLog
from grpo_recipes.system import ranks

_CHUNK_BYTES = 64 << 20


class CheckpointTimer:
    """Says when a checkpoint is due by the clock. The longer the last one took, the later the next."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self.restart(save_seconds=0)

    def restart(self, save_seconds: float) -> None:
        self._due = time.monotonic() + seconds_between_checkpoints(self._settings, save_seconds)

    def is_due(self) -> bool:
        """Rank 0's clock decides, since all ranks must save the same step."""
        return ranks.broadcast(time.monotonic() >= self._due)


def rewind_to_checkpoint(folder: RunFolder, log: StepLog, status: Status) -> Path | None:
    """Finds the newest checkpoint that all ranks can resume from, and takes the run folder back to it."""
    root = log.checkpoints
    mine = checkpoints.whole_steps(root) if ranks.leads_node() else None
    whole = set.intersection(*(found for found in ranks.gather(mine) if found is not None))
    step = max(whole, default=0)
    checkpoint = checkpoints.at_step(root, step) if step else None
    if status.writes:
        _set_aside_the_broken(folder, log, status, whole)
        log.rewind(0)
        if checkpoint:
            folder.restore_history(log, checkpoint)
    elif ranks.keeps_disk():
        # This node has only copies of what rank 0 has just set aside.
        checkpoints.delete(root, checkpoints.saved_steps(root) - whole)
    status.note_steps(log, resumed_from_step=step, checkpoint=step)
    ranks.barrier()
    return checkpoint


def _set_aside_the_broken(folder: RunFolder, log: StepLog, status: Status, whole: set[int]) -> None:
    root, step = log.checkpoints, max(whole, default=0)
    what = "The run" if log == folder.grpo else f"The stage {log.stage}"
    goes_on = f"{what} goes on from step {step}" if step else f"{what} starts again"
    broken = checkpoints.saved_steps(root) - whole
    reported = log.counts(folder.read_state())["checkpoint"]
    if step < reported and reported not in broken:
        status.warn(f"checkpoint-{reported} was saved, and did not reach this job. {goes_on}.")
    for other in sorted(broken):
        cause = checkpoints.damage(checkpoints.at_step(root, other)) or "another node lacks a part of it"
        place = checkpoints.set_aside(root, other).relative_to(folder.path)
        status.warn(f"checkpoint-{other} cannot be resumed ({cause}), and is now kept as {place}. {goes_on}.")


def seal_and_prune(folder: RunFolder, log: StepLog, step: int, count: int | None, best: int | None) -> None:
    """Called once this rank has saved the step. Keeps the newest `count` checkpoints, and that of the best step."""
    root, leads = log.checkpoints, ranks.leads_node()
    checkpoint = checkpoints.at_step(root, step)
    if ranks.rank() == 0:
        folder.copy_history(log, checkpoint)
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


def copy_to_all_nodes(folder: Path) -> None:
    """Where nodes share no disk, gives each the files that rank 0 has in the folder. All ranks call this together."""
    if sum(ranks.gather(ranks.keeps_disk())) == 1:
        return
    receives = ranks.keeps_disk() and ranks.rank() > 0
    for name in ranks.broadcast([str(file.relative_to(folder)) for file in folder.rglob("*") if file.is_file()]):
        if receives:
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_bytes(b"")
        for chunk in _broadcast_chunks(folder / name):
            if receives:
                with (folder / name).open("ab") as file:
                    file.write(chunk)
    ranks.barrier()


def _broadcast_chunks(path: Path) -> Iterator[bytes]:
    """Rank 0's file, on every rank."""
    with path.open("rb") if ranks.rank() == 0 else io.BytesIO() as file:
        yield from iter(lambda: ranks.broadcast(file.read(_CHUNK_BYTES)), b"")
