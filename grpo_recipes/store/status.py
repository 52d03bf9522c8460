"""Rank 0's writes to run.json and metrics.jsonl, and to a remote job's log. On the other ranks they do nothing."""

from collections.abc import Callable
from pathlib import Path
from typing import Unpack

from grpo_recipes.store.events import announce, announce_file
from grpo_recipes.store.files import write_lines
from grpo_recipes.store.folder import RunFolder
from grpo_recipes.store.results import Answer, Metrics
from grpo_recipes.store.state import StateChanges
from grpo_recipes.store.steps import StepLog, as_json_numbers
from grpo_recipes.system import ranks
from grpo_recipes.system.secrets import redact

# The phase before a worker has a Status.
CONNECTING = "finding the devices and connecting the processes"


class Status:
    def __init__(self, folder: RunFolder) -> None:
        self.writes = ranks.rank() == 0
        self._folder = folder
        self._warnings: list[str] = []
        self.on_step: Callable[[StepLog, Metrics], None] = lambda log, metrics: None
        # On every rank, before a change of the checkpoints is reported.
        self.on_saved: Callable[[], None] = lambda: None

    def update(self, **changes: Unpack[StateChanges]) -> None:
        phase = changes.get("phase")
        if phase:
            changes["last_phase"] = phase
        reason = changes.get("reason")
        if reason:
            changes["reason"] = redact(reason)
        if self.writes:
            self._folder.update_state(**changes)
            announce("state", changes)

    def note_steps(self, log: StepLog, **counts: int) -> None:
        self.on_saved()
        if self.writes:
            self.update(**log.with_counts(self._folder.read_state(), **counts))

    def warn(self, warning: str | None) -> None:
        if not warning:
            return
        warning = redact(warning)
        if warning not in self._warnings:
            self._warnings.append(warning)
            self.update(warnings=self._warnings)

    def log_step(self, log: StepLog, metrics: Metrics) -> None:
        if self.writes:
            log.append(metrics)
            announce(f"{log.prefix}step", as_json_numbers(metrics))
            self.on_step(log, metrics)

    def save_baseline(self, answers: list[Answer]) -> None:
        if self.writes:
            write_lines(self._folder.baseline, answers)
            announce_file(self._folder.baseline, self._folder.path)  # A sweep's later points can use them.

    def restore_history(self, log: StepLog, result: Path) -> None:
        """That of a stage which an earlier job finished."""
        if self.writes:
            self._folder.restore_history(log, result)
