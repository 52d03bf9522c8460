"""The layout of a run folder. docs/run-folder.md describes the format."""

import functools
import os
import shutil
from collections.abc import Callable, Collection
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar, Unpack

import yaml
from pydantic import TypeAdapter

from grpo_recipes.core.errors import InputError
from grpo_recipes.core.example import Example, RenderedExample, example_json
from grpo_recipes.store import migrate
from grpo_recipes.store.checkpoints import is_sealed
from grpo_recipes.store.files import (
    DamagedFile,
    numbered,
    read_json,
    read_lines,
    write_bytes,
    write_json,
    write_lines,
    write_text,
)
from grpo_recipes.store.results import Answer, Evaluation, Metrics, Sample, value_of
from grpo_recipes.store.state import RunState, StateChanges
from grpo_recipes.store.steps import StepLog
from grpo_recipes.system.disk import full_disk_message

FORMAT = 1
# In a saved model, the requests that it was trained on.
FINGERPRINTS = "training_fingerprints.txt"
_RESERVED_BYTES = 64 << 10
# In the order of their answers. Only a run that continues another has `earlier` rows.
HELD_OUT = ("test", "validation", "earlier")
T = TypeVar("T")
# Every run has had these from its launch on, though their type is that of a change, in which any may be missing.
_REQUIRED = ("status", "reason", "phase", "warnings", "checkpoint", "versions", "processes", "job", "remote_folder")


@dataclass(frozen=True)
class Gate:
    """The verdict of `eval.min_accuracy` and `eval.no_worse`. `passed` is None until the run has ended."""

    passed: bool | None
    reasons: list[str]


@dataclass(frozen=True)
class Result:
    """How a launch ended. `evaluation` is the content of eval.json, if there is one that can be read."""

    status: str
    reason: str | None
    folder: Path
    evaluation: Evaluation | None
    gate: Gate | None = None

    @property
    def exit_status(self) -> int:
        """That of the command line."""
        return exit_status([self.status], self.gate)

    @property
    def objective(self) -> float | None:
        """The trained model's result on the validation rows, by which a sweep chooses."""
        validation = self.evaluation.get("validation") if self.evaluation else None
        return value_of(validation["after"]) if validation else None


def exit_status(statuses: Collection[str], gate: Gate | None) -> int:
    """For one run, or for the points of a sweep."""
    if "failed" in statuses:
        return 1
    if "stopped" in statuses:
        return 3
    return 4 if gate and gate.passed is False else 0


class RunFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.config = path / "config.yaml"
        self.state = path / "run.json"
        self.sft = self.step_log("sft")
        self.grpo = self.step_log("grpo")
        # In the order in which they train.
        self.step_logs = (self.sft, self.grpo)
        self.metrics = self.grpo.metrics
        self.evaluation = path / "eval.json"
        self.samples = path / "eval_samples.jsonl"
        self.baseline = path / "eval_before.jsonl"
        logged = [*(log.metrics for log in self.step_logs), self.grpo.groups]
        self.results = (*logged, self.baseline, self.samples, self.evaluation)
        self.data = path / "data"
        self.shared_baseline = self.data / "baseline.jsonl"
        self.fingerprints = self.data / FINGERPRINTS
        self.report = path / "report.html"
        self.wandb = path / "wandb"
        self.checkpoints = path / "checkpoints"
        self.model = path / "model"
        self.merged_base = path / "base"
        self.log = path / "run.log"
        self.failure = path / ".failure"
        self._reserve = path / ".reserve"

    @classmethod
    def around(cls, model: Path) -> "RunFolder | None":
        """The run in whose folder a model lies. An earlier result has a run.json of its own beside it, but no rows."""
        runs = [run for run in map(cls, model.parents) if run.state.exists() and run.config.exists()]
        return max(runs, key=lambda run: run.data.is_dir(), default=None)

    def stage_result(self, stage: str) -> Path:
        """The model after a stage that is not the last, or after a last one that the run did not keep."""
        return self.checkpoints / stage / "result"

    def step_log(self, stage: str) -> StepLog:
        return StepLog.of(stage, self.path)

    def latest_log(self) -> StepLog:
        """That of the stage which is training, or which trained last."""
        return next((log for log in reversed(self.step_logs) if log.read()), self.grpo)

    def read_settings(self) -> dict[str, Any]:
        written = self.written_settings()
        try:
            return migrate.settings(written)
        except (AttributeError, TypeError, ValueError) as error:
            raise DamagedFile(self.config, error) from error

    def written_settings(self) -> dict[str, Any]:
        """Only those that config.yaml names. It is read as plain YAML, so that nothing is interpolated twice."""
        try:
            settings = yaml.safe_load(self.config.read_bytes()) or {}
            # It is written last, and without it defaults would stand in for settings that were cut off.
            if "origin" not in settings:
                raise ValueError("its end is missing")
        except (OSError, TypeError, ValueError, yaml.YAMLError) as error:
            raise DamagedFile(self.config, error) from error
        return settings

    def read_state(self) -> RunState:
        return migrate.state(self._written_state())

    def _written_state(self) -> RunState:
        def parse(content: dict[str, Any]) -> RunState:
            refuse_newer_format(self.path, content)
            for key in _REQUIRED:
                if key not in content:
                    raise KeyError(key)
            return _state(content)

        return read_json(self.state, parse)

    def read_job(self) -> dict[str, Any]:
        """The newest remote job's record, which is empty for a local run."""
        return self.read_state()["job"] or {}

    def update_state(self, **changes: Unpack[StateChanges]) -> None:
        if changes.get("status") in ("finished", "stopped", "failed"):
            self._reserve.unlink(missing_ok=True)
        write_json(self.state, self._written_state() | changes)

    def reserve_space(self) -> None:
        """It is given up when the run ends, so that even a full disk has room to record why."""
        write_bytes(self._reserve, os.urandom(_RESERVED_BYTES))

    def result(self) -> Result:
        state = self.read_state()
        evaluation = None
        with suppress(DamagedFile):
            evaluation = self.read_evaluation()
        return Result(state["status"], state["reason"], self.path, evaluation)

    def is_unfinished(self) -> bool:
        return self.read_state()["status"] in ("submitted", "running")

    def has_progress(self) -> bool:
        """Without any, a launch may start the folder afresh with other settings."""
        state = self.read_state()
        saved = state["checkpoint"] or state.get("finished_stages") or any(self.checkpoints.glob("*/*"))
        return bool(state["status"] == "finished" or saved or self.latest_log().read())

    def has_remote_model(self) -> bool:
        """Whether a job has saved a model that is not here yet."""
        state = self.read_state()
        return bool(state["job"] and state.get("model_saved")) and not self.model.exists()

    def read_log(self) -> str:
        return self.log.read_text(encoding="utf-8", errors="replace") if self.log.is_file() else ""

    def read_evaluation(self) -> Evaluation | None:
        return read_json(self.evaluation, _evaluation) if self.evaluation.exists() else None

    def read_samples(self) -> list[Sample]:
        return read_lines(self.samples, _sample)

    def read_baseline(self) -> list[Answer]:
        return read_lines(self.baseline, _answer)

    def keep_baseline_only_with(self, rows: int) -> None:
        """A checkpoint or a new evaluation replaces one that is damaged, which would fail the run at its very end."""
        with suppress(DamagedFile):
            if len(self.read_baseline()) == rows:
                return
        self.baseline.unlink(missing_ok=True)

    def write_split(self, name: str, rows: list[RenderedExample]) -> None:
        write_lines(self.split(name), ({**example_json(row.example), "prompt": row.prompt} for row in rows))

    def read_split(self, name: str) -> list[RenderedExample]:
        return read_lines(self.split(name), _row)

    def read_metrics(self, skip_damaged: bool = True) -> list[Metrics]:
        return self.grpo.read(skip_damaged)

    def copy_history(self, log: StepLog, checkpoint: Path) -> None:
        """Where only checkpoints outlive a job, these must travel inside them."""
        for file in (log.metrics, log.groups, self.baseline, self.fingerprints):
            if file.exists():
                shutil.copyfile(file, checkpoint / file.name)

    def restore_history(self, log: StepLog, checkpoint: Path) -> None:
        for file in (log.metrics, log.groups, self.baseline):
            copy = checkpoint / file.name
            if copy.exists():
                write_text(file, copy.read_text(encoding="utf-8"))

    def result_files(self) -> dict[str, Path]:
        """Those that exist, by their names within the folder. The state is last: whoever finds it finds the rest."""
        return {str(file.relative_to(self.path)): file for file in (*self.results, self.state) if file.exists()}

    def copy_results(self, target: Path) -> None:
        for name, file in self.result_files().items():
            (target / name).parent.mkdir(exist_ok=True)
            shutil.copyfile(file, target / name)

    def copy_offline_runs(self, target: Path) -> None:
        for offline_run in self.wandb.glob("offline-run-*"):
            copy = target / offline_run.relative_to(self.path)
            shutil.copytree(offline_run, copy, ignore=shutil.ignore_patterns("logs"), dirs_exist_ok=True)

    def set_result_aside(self) -> None:
        """A run that goes on will write a new result, and the old one is kept."""
        if not self.state.exists():
            return
        found = [path for path in (self.model, self.evaluation, self.samples, self.report) if path.exists()]
        if found in ([], [self.report]):
            return
        state = self._written_state()
        earlier = self._earlier_place(found)
        if not (earlier / self.state.name).exists():
            write_bytes(earlier / self.config.name, self.config.read_bytes())
            write_json(earlier / self.state.name, state)
        # From here on a kill must not leave a run that is marked as finished but has no model.
        self.update_state(status="submitted")
        for path in found:
            path.rename(earlier / path.name)
        # Only the results that a resume goes on from are sealed. The last stage's belongs to the old result.
        for result in self.checkpoints.glob("*/result"):
            if not is_sealed(result):
                shutil.move(result, earlier / result.parent.name)

    def keep_metrics_aside(self) -> None:
        """For a run that has lost a checkpoint, whose steps may have taken days and will now be logged anew."""
        if self.metrics.exists():
            write_bytes(self._earlier_place([self.metrics]) / self.metrics.name, self.metrics.read_bytes())

    def _earlier_place(self, paths: list[Path]) -> Path:
        """A run can end at the same step twice. A place that a kill left half filled is used again."""
        first = self.path / "earlier" / f"step-{len(self.latest_log().read())}"
        return next(place for place in numbered(first) if not any((place / path.name).exists() for path in paths))

    def record_failure(self, reason: str) -> None:
        """The first rank to fail has the cause; the others only lose their connection to it."""
        with suppress(FileExistsError), self.failure.open("x", encoding="utf-8", errors="replace") as file:
            file.write(reason)

    def crash_reason(self, exit_status: int) -> str:
        if self.failure.exists():
            reason = self.failure.read_text(encoding="utf-8", errors="replace")
            return reason or full_disk_message(f"{self.path} had no room left for a worker's last message")
        return f"a worker died without a message (status {exit_status}); it was killed, or the memory ran out"

    def split(self, name: str) -> Path:
        return self.data / f"{name}.jsonl"


def refuse_newer_format(path: Path, content: dict[str, Any]) -> None:
    if content["format"] > FORMAT:
        raise InputError(f"{path} has format {content['format']}, which is newer. Upgrade grpo-recipes.")


def _parser(kind: type[T]) -> Callable[[object], T]:
    """Keys that the type does not know are kept, since a later release of the same format may have added them."""
    return functools.partial(TypeAdapter(kind).validate_python, extra="allow")


_state = _parser(RunState)
_evaluation = _parser(Evaluation)
_sample = _parser(Sample)
_answer = _parser(Answer)


def _row(line: dict[str, Any]) -> RenderedExample:
    if not all(isinstance(text, str) for text in (line["prompt"], *(message["role"] for message in line["messages"]))):
        raise ValueError("its prompt or a message's role is not text")
    return RenderedExample(prompt=line["prompt"], example=Example(**{k: line[k] for k in line if k != "prompt"}))
