"""A batch job: its place in Slurm's queue, its log, and its results on the shared file system."""

import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from grpo_recipes.backends.job import Job, JobRecord, JobState
from grpo_recipes.backends.remote import shared_disk
from grpo_recipes.backends.slurm.commands import slurm
from grpo_recipes.backends.slurm.request import LOG
from grpo_recipes.core.errors import InputError
from grpo_recipes.store.events import marker
from grpo_recipes.store.folder import RunFolder

_ENDED = (
    "COMPLETED",
    "FAILED",
    "CANCELLED",
    "TIMEOUT",
    "OUT_OF_MEMORY",
    "PREEMPTED",
    "NODE_FAIL",
    "BOOT_FAIL",
    "DEADLINE",
)
_MEMORY = "Slurm killed the job, because it ran out of memory. Raise backend.memory."
_TIME = "the job reached its time limit before it had saved. Raise backend.grace_seconds or backend.time."
_KILLED = "a worker was killed, perhaps for lack of memory. Repeat the command to go on, or raise backend.memory."
# Slurm's state, and what it writes to the log in that case. The log outlasts the state, which is kept for minutes.
_CAUSES = (
    ("OUT_OF_MEMORY", r"error: (Detected \d+ oom.kill|\S+ exceeded memory limit)", JobState("failed", _MEMORY, True)),
    ("TIMEOUT", r"\*\*\* .* DUE TO TIME LIMIT", JobState("stopped", _TIME, True)),
    ("PREEMPTED", r"\*\*\* .* DUE TO PREEMPTION", JobState("stopped", "Slurm preempted the job", True)),
    ("NODE_FAIL", r"\*\*\* .* DUE TO NODE FAILURE", JobState("failed", "one of the job's nodes failed", True)),
    ("CANCELLED", r"\*\*\* JOB .* CANCELLED AT", JobState("stopped", "the job was cancelled", True)),
    (None, r"failed \(exitcode: -9\)", JobState("failed", _KILLED, True)),
)


class BatchJob(Job):
    """It is found by its name, which is unique, and known even if sbatch's reply was lost."""

    def __init__(self, record: JobRecord) -> None:
        self._record, self._name = record, f"--name={record['name']}"
        self._bytes_read = 0
        self._folder = Path(record["folder"])
        if not self._folder.exists() and "local_folder" in record:
            self._folder = Path(record["local_folder"], *self._folder.parts[-3:])
        self._log, self._stop = self._folder / LOG, self._folder / "stop"

    def state(self) -> JobState:
        listed = slurm("squeue", "--noheader", "--all", "--states=all", self._name, "--format=%T %r")
        state, _, reason = listed.strip().partition(" ")
        if not state or state in _ENDED:
            return self._ending(state, reason)
        if state in ("RUNNING", "COMPLETING"):
            return JobState("active", "starting" if state == "RUNNING" and not self._log.exists() else "")
        if state == "PENDING" and self._stop.exists():
            self.stop()  # It was on its way back into the queue at the time.
        cause = "" if reason == "None" else f": {reason}"
        return JobState("active", f"{state.lower().replace('_', ' ')} in Slurm's queue{cause}", overrules=True)

    def new_lines(self) -> Iterator[str]:
        with suppress(FileNotFoundError), self._log.open("rb") as log:
            log.seek(self._bytes_read)
            for line in log:
                if line.endswith(b"\n"):
                    self._bytes_read += len(line)
                    yield line[:-1].decode(errors="replace")

    def stop(self) -> None:
        """The file keeps the job from requeueing itself."""
        with suppress(OSError):
            self._stop.touch()
        slurm("scancel", self._name, "--state=PENDING")
        slurm("scancel", self._name, "--state=SUSPENDED")
        running = ["--batch", "--signal=USR1"] if self._stop.exists() else []
        slurm("scancel", self._name, "--state=RUNNING", *running)

    def download_results(self, folder: Path) -> None:
        remote = shared_disk.folder_of(self._record, self._folder.with_name("run"))
        if remote:
            remote.copy_results(folder)
            remote.copy_offline_runs(folder)

    def download_model(self, folder: Path) -> None:
        path = self._folder.with_name("run")
        remote = shared_disk.folder_of(self._record, path)
        if not remote:
            raise InputError(f"The job wrote its weights to {path}/model, which is gone. Restore it from a copy.")
        shared_disk.copy_model(remote, folder)

    def download_stage(self, stage: str, folder: Path) -> None:
        shared_disk.copy_model(RunFolder(self._folder.with_name("run")), folder, stage)

    def _ending(self, state: str, reason: str) -> JobState:
        stage, _, detail = _text_of(self._folder / "ending").strip().partition(" ")
        if stage == "completed" or state == "COMPLETED":
            return JobState("completed", f"they are in {self._folder.parent}")
        if stage == "stopped" and detail:
            return JobState("stopped", detail, overrules=True)
        if self._stop.exists():
            return JobState("stopped", "stopped on request")
        # Each attempt begins with this state.
        log = _text_of(self._log).rpartition(f'{marker(self._record["token"])}state {{"status": "running"')[2]
        for name, line, ending in _CAUSES:
            if state == name or re.search(line, log):
                return ending
        # Only now, since a set-up line also fails when Slurm ends it.
        if detail:
            return JobState("failed", detail, overrules=True)
        if not (state or log):
            return JobState("missing", f"Slurm no longer knows the job {self._record['name']}, which never started")
        if not self._log.exists():
            unseen = f"the job wrote no log ({state}, {reason}). The compute nodes must see and write {self._folder}."
            return JobState("failed", unseen)
        return JobState("failed", f"the job crashed, and {self._log} says why")


def _text_of(file: Path) -> str:
    try:
        return file.read_text(encoding="utf-8", errors="replace")
    except FileNotFoundError:
        return ""
