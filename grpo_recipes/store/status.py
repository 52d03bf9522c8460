"""Rank 0's writes to run.json and metrics.jsonl, and to a remote job's log. On the other ranks they do nothing."""

from collections.abc import Callable
from typing import Unpack

from grpo_recipes.core import ranks
from grpo_recipes.store.events import announce, announce_file
from grpo_recipes.store.files import write_lines
from grpo_recipes.store.folder import RunFolder, as_json_numbers
from grpo_recipes.store.results import Answer, Metrics
from grpo_recipes.store.state import StateChanges

# The phase before a worker has a Status.
CONNECTING = "finding the devices and connecting the processes"


class Status:
    def __init__(self, folder: RunFolder) -> None:
        self.writes = ranks.rank() == 0
        self._folder = folder
        self._warnings: list[str] = []
        self.on_step: Callable[[Metrics], None] = lambda metrics: None

    def update(self, **changes: Unpack[StateChanges]) -> None:
        if phase := changes.get("phase"):
            changes["last_phase"] = phase
        if self.writes:
            self._folder.update_state(**changes)
            announce("state", changes)

    def note_checkpoint(self, step: int) -> None:
        self.update(checkpoint=step)

    def warn(self, warning: str | None) -> None:
        if warning and warning not in self._warnings:
            self._warnings.append(warning)
            self.update(warnings=self._warnings)

    def log_step(self, metrics: Metrics) -> None:
        if self.writes:
            self._folder.append_metrics(metrics)
            announce("step", as_json_numbers(metrics))
            self.on_step(metrics)

    def save_baseline(self, answers: list[Answer]) -> None:
        if self.writes:
            write_lines(self._folder.baseline, answers)
            announce_file(self._folder.baseline)  # A sweep's later points can use them.
