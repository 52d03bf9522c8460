"""Polls a remote job and brings what it has done into the run folder."""

import shlex
import shutil
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

from grpo_recipes.backends.job import Job
from grpo_recipes.backends.remote.mirror import Mirror
from grpo_recipes.core.errors import InputError, ServiceError
from grpo_recipes.reports.progress import Progress
from grpo_recipes.store.files import read_json, write_json
from grpo_recipes.store.folder import RunFolder

_LONGEST_OUTAGE_SECONDS = 600
_LATE_LOG_POLLS = 2


class Tracker:
    """The caller holds the folder's lock."""

    def __init__(self, folder: RunFolder, job: Job, poll_seconds: float) -> None:
        self._folder, self.job, self.poll_seconds = folder, job, poll_seconds
        self._mirror = Mirror(folder)
        self._last_contact = time.monotonic()
        self._late_polls = _LATE_LOG_POLLS

    def sync(self) -> bool:
        """Returns whether the job is still active."""
        state = self.job.state()
        self._mirror.read_log(self.job.new_lines())
        if state.stage != "active":
            with tempfile.TemporaryDirectory() as downloaded:
                self.job.download_results(Path(downloaded))
                self._mirror.read_results(Path(downloaded))
        self._mirror.write_state(state)
        return state.stage == "active"

    def poll(self) -> bool:
        """Returns whether there is more to come. An outage of the service is waited out for a while."""
        try:
            active = self.sync()
        except ServiceError as error:
            if time.monotonic() - self._last_contact > _LONGEST_OUTAGE_SECONDS:
                raise ServiceError(f"{error} The job is not affected. {self._commands()}") from error
            return True
        self._last_contact = time.monotonic()
        if active:
            return True
        # A job's last lines can reach the log after the job has ended.
        self._late_polls -= 1
        return not self._mirror.heard_the_end and self._late_polls >= 0

    def wait(self, on_poll: Callable[[], None]) -> None:
        while self.poll():
            on_poll()
            time.sleep(self.poll_seconds)
        on_poll()

    def follow(self) -> None:
        try:
            with Progress(self._folder) as progress:
                self.wait(on_poll=lambda: progress.refresh(stopping=False))
        except (KeyboardInterrupt, OSError):
            print(f"\nDetached. The job goes on, and so does its cost. {self._commands()}", file=sys.stderr)
            raise

    def fetch_model(self, stage: str | None = None) -> None:
        """The run's own, or that of a stage which it did not keep."""
        partial = self._folder.path / ".model.partial"
        target = self._folder.stage_result(stage) if stage else self._folder.model
        shutil.rmtree(partial, ignore_errors=True)
        partial.mkdir()
        try:
            if stage:
                self.job.download_stage(stage, partial)
            else:
                self.job.download_model(partial)
            if not any(partial.iterdir()):
                what = f"no model of the stage {stage}" if stage else "no model"
                raise InputError(f"{self._folder.path}: the job has left {what}. Repeat its command to resume it.")
            adapter = partial / "adapter_config.json"
            if adapter.exists():
                base = self._folder.read_state()["model"]["base"]
                write_json(adapter, read_json(adapter) | {"base_model_name_or_path": base})
            target.parent.mkdir(parents=True, exist_ok=True)
            partial.rename(target)
        finally:
            shutil.rmtree(partial, ignore_errors=True)

    def _commands(self) -> str:
        path = shlex.quote(str(self._folder.path))
        return f"\n  To look at it:  grpo-recipes status {path}\n  To stop it:     grpo-recipes stop {path}"
