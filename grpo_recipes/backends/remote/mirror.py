"""Keeps a local run folder in step with a remote job, from the job's log and its result files."""

import shutil
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path
from typing import Any, cast

from grpo_recipes.backends.job import JobState
from grpo_recipes.store import events
from grpo_recipes.store.files import read_json, write_text
from grpo_recipes.store.folder import RunFolder
from grpo_recipes.store.state import StateChanges
from grpo_recipes.store.steps import StepLog
from grpo_recipes.system.secrets import redact

# In the job's own state these hold its paths, or nothing.
_LOCAL_KEYS = ("format", "task", "model", "baseline", "teacher", "job", "remote_folder")


class Mirror:
    """Reads a job's log from its start each time, so every write here must be one that can be repeated."""

    def __init__(self, folder: RunFolder) -> None:
        self._folder = folder
        self._job = folder.read_job()
        self._steps = {log: _by_step(log) for log in folder.step_logs}
        self._reported: dict[str, Any] = {}
        self._failure: str | None = None
        self._parts: dict[str, dict[int, str]] = defaultdict(dict)
        self._lines: list[str] = []

    @property
    def heard_the_end(self) -> bool:
        return bool(self._failure) or self._reported.get("status") in ("finished", "stopped")

    def read_log(self, lines: Iterable[str]) -> None:
        plain = []
        any_line = False
        for line in lines:
            any_line = True
            event = events.parse(line, self._job["token"])
            if event:
                self._apply(*event)
            text = readable(line, event)
            if text:
                plain.append(text)
        self._lines += plain
        if any_line:
            self._write_metrics()
            header = f"--- job {self._job['name']} ---\n"
            earlier = self._folder.read_log().partition(header)[0]
            write_text(self._folder.log, earlier + header + "".join(f"{line}\n" for line in self._lines))

    def read_results(self, downloaded: Path) -> None:
        remote = RunFolder(downloaded)
        if not remote.state.exists():
            return
        state = read_json(remote.state)
        # A shared volume may still hold the state of an earlier attempt.
        if state["job"]["token"] != self._job["token"]:
            return
        self._reported |= state
        for source, target in zip(remote.results, self._folder.results, strict=True):
            if source.exists():
                write_text(target, source.read_text(encoding="utf-8"))
        if remote.wandb.exists():
            shutil.copytree(remote.wandb, self._folder.wandb, dirs_exist_ok=True)
        self._steps = {log: _by_step(log) for log in self._steps}

    def write_state(self, job: JobState) -> None:
        reported = {key: value for key, value in self._reported.items() if key not in _LOCAL_KEYS}
        if job.stage == "active":
            # The worker may be done while the service is still storing its results.
            heard = {} if job.overrules else reported
            phase = heard.get("phase") or job.detail or None
            outcome = {"status": "running" if heard else "submitted", "reason": None, "phase": phase}
        else:
            status, reason = self._outcome(job)
            outcome = {"status": status, "reason": reason and redact(reason), "phase": None}
        self._folder.update_state(**cast(StateChanges, reported | outcome))

    def _outcome(self, job: JobState) -> tuple[str, str | None]:
        status, reason = self._reported.get("status"), self._reported.get("reason")
        if job.overrules and status != "finished":
            status = None
        elif self._failure:
            return "failed", self._failure
        # A job that fails after its worker finished has lost its results on the way out.
        if status == "stopped" or (status == "finished" and job.stage != "failed"):
            return status, reason
        if job.stage == "completed":
            unread = "the job completed, but neither its log nor its results can be read from here"
            return "failed", "; ".join(filter(None, [unread, job.detail]))
        if job.stage in ("stopped", "missing"):
            return "stopped", f"interrupted: {job.detail}"
        return "failed", job.detail

    def _apply(self, kind: str, content: dict[str, Any]) -> None:
        log = next((log for log in self._steps if kind == f"{log.prefix}step"), None)
        if log:
            self._steps[log][content["step"]] = content
        elif kind == "failure":
            self._failure = self._failure or content["reason"]
        elif kind == "state":
            self._apply_state(content)
        elif kind == "file":
            self._apply_file_part(content)

    def _apply_state(self, content: dict[str, Any]) -> None:
        self._reported |= content
        if content.get("status") == "running":
            self._failure = None  # The service has restarted the job.
        for log, steps in self._steps.items():
            # A stage's counts come whole, and only at its start is the newest checkpoint the one that it resumed.
            counts = (content.get(log.stage) if log.prefix else content) or {}
            resumed = counts.get("resumed_from_step")
            if resumed is not None and counts.get("checkpoint", resumed) == resumed:
                self._steps[log] = {step: line for step, line in steps.items() if step <= resumed}

    def _apply_file_part(self, content: dict[str, Any]) -> None:
        target = self._folder.path / content["name"]
        if target not in self._folder.results:
            return
        parts = self._parts[content["name"]]
        if content["part"] == 0:
            parts.clear()
        parts[content["part"]] = content["text"]
        if len(parts) == content["parts"]:
            write_text(target, events.join_file(parts))
            self._steps |= {log: _by_step(log) for log in self._steps if log.metrics == target}

    def _write_metrics(self) -> None:
        for log, steps in self._steps.items():
            if steps or log.metrics.exists():
                log.write(steps[step] for step in sorted(steps))


def _by_step(log: StepLog) -> dict[int, dict[str, Any]]:
    return {line["step"]: line for line in log.written()}


def readable(line: str, event: tuple[str, dict[str, Any]] | None) -> str | None:
    if not event:
        return redact(line)
    kind, content = event
    if kind == "step":
        return f"step {content['step']}: reward {content.get('reward')}, full match {content.get('full_match_rate')}"
    if kind == "sft/step":
        return f"SFT step {content['step']}: loss {content.get('loss')}"
    return content.get("phase") or content.get("reason") or content.get("status")
