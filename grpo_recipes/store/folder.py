"""The layout of a run folder. docs/run-folder.md describes the format."""

import json
import math
import shutil
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar, Unpack

from pydantic import TypeAdapter, ValidationError

from grpo_recipes.core.errors import InputError
from grpo_recipes.core.example import Example, RenderedExample
from grpo_recipes.store.files import read_json, read_lines, write_json, write_lines, write_text
from grpo_recipes.store.results import Evaluation, Metrics
from grpo_recipes.store.state import RunState, StateChanges

FORMAT = 1
T = TypeVar("T")
_STATE, _EVALUATION = TypeAdapter(RunState), TypeAdapter(Evaluation)


@dataclass(frozen=True)
class Result:
    """How a launch ended. `evaluation` is the content of eval.json, if there is one."""

    status: str
    reason: str | None
    folder: Path
    evaluation: Evaluation | None

    @property
    def objective(self) -> float | None:
        """The trained model's accuracy on the validation rows, by which a sweep chooses."""
        validation = self.evaluation and self.evaluation.get("validation")
        return validation["after"]["accuracy"] if validation else None


def as_json_numbers(metrics: Metrics) -> Metrics:
    return {k: None if isinstance(v, float) and not math.isfinite(v) else v for k, v in metrics.items()}


class RunFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.config = path / "config.yaml"
        self.state = path / "run.json"
        self.metrics = path / "metrics.jsonl"
        self.evaluation = path / "eval.json"
        self.samples = path / "eval_samples.jsonl"
        self.baseline = path / "eval_before.jsonl"
        self.results = (self.metrics, self.baseline, self.samples, self.evaluation)
        self.data = path / "data"
        self.shared_baseline = self.data / "baseline.jsonl"
        self.report = path / "report.html"
        self.wandb = path / "wandb"
        self.checkpoints = path / "checkpoints"
        self.model = path / "model"
        self.merged_base = path / "base"
        self.log = path / "run.log"
        self.failure = path / ".failure"

    def read_state(self) -> RunState:
        return _read_checked(self.state, _STATE)

    def read_job(self) -> dict[str, Any]:
        """The newest remote job's record, which is empty for a local run."""
        return self.read_state()["job"] or {}

    def update_state(self, **changes: Unpack[StateChanges]) -> None:
        write_json(self.state, self.read_state() | changes)

    def result(self) -> Result:
        state = self.read_state()
        return Result(state["status"], state["reason"], self.path, self.read_evaluation())

    def is_unfinished(self) -> bool:
        return self.read_state()["status"] in ("submitted", "running")

    def has_progress(self) -> bool:
        """Without any, a launch may start the folder afresh with other settings."""
        state = self.read_state()
        saved = state["checkpoint"] or state.get("finished_stages") or any(self.checkpoints.glob("*/*"))
        return bool(state["status"] == "finished" or saved or self.read_metrics())

    def has_remote_model(self) -> bool:
        """Whether a job has saved a model that is not here yet."""
        state = self.read_state()
        return bool(state["job"] and state.get("model_saved")) and not self.model.exists()

    def read_log(self) -> str:
        return self.log.read_text(encoding="utf-8", errors="replace") if self.log.exists() else ""

    def read_evaluation(self) -> Evaluation | None:
        return _read_checked(self.evaluation, _EVALUATION) if self.evaluation.exists() else None

    def write_split(self, name: str, rows: list[RenderedExample]) -> None:
        write_lines(self._split(name), ({**vars(row.example), "prompt": row.prompt} for row in rows))

    def read_split(self, name: str) -> list[RenderedExample]:
        rows = read_lines(self._split(name))
        return [RenderedExample(prompt=row.pop("prompt"), example=Example(**row)) for row in rows]

    def read_metrics(self) -> list[Metrics]:
        return read_lines(self.metrics)

    def append_metrics(self, metrics: Metrics) -> None:
        with self.metrics.open("a", encoding="utf-8") as file:
            file.write(json.dumps(as_json_numbers(metrics)) + "\n")

    def rewind_metrics(self, step: int) -> None:
        """Steps after the checkpoint will be trained, and logged, again."""
        write_lines(self.metrics, (line for line in self.read_metrics() if line["step"] <= step))

    def copy_history(self, checkpoint: Path) -> None:
        """Where only checkpoints outlive a job, these must travel inside them."""
        for file in (self.metrics, self.baseline):
            if file.exists():
                shutil.copyfile(file, checkpoint / file.name)

    def restore_history(self, checkpoint: Path | None) -> None:
        write_lines(self.metrics, read_lines(checkpoint / self.metrics.name) if checkpoint else [])
        if checkpoint and (baseline := checkpoint / self.baseline.name).exists():
            write_text(self.baseline, baseline.read_text(encoding="utf-8"))

    def set_result_aside(self) -> None:
        """A run that goes on will write a new result, and the old one is kept."""
        if not self.state.exists():
            return
        state, step = self.read_state(), len(self.read_metrics())
        earlier = self.path / "earlier" / f"step-{step}"
        found = [path for path in (self.model, self.evaluation, self.samples, self.report) if path.exists()]
        if found in ([], [self.report]):
            return
        if not (earlier / self.state.name).exists():
            write_text(earlier / self.config.name, self.config.read_text(encoding="utf-8"))
            write_json(earlier / self.state.name, state)
        # From here on a kill must not leave a run that is marked as finished but has no model.
        self.update_state(status="submitted")
        for path in found:
            if not (earlier / path.name).exists():
                path.rename(earlier / path.name)

    def record_failure(self, reason: str) -> None:
        """The first rank to fail has the cause; the others only lose their connection to it."""
        try:
            with self.failure.open("x", encoding="utf-8") as file:
                file.write(reason)
        except FileExistsError:
            pass

    def crash_reason(self, exit_status: int) -> str:
        if self.failure.exists():
            return self.failure.read_text(encoding="utf-8")
        return f"a worker died without a message (status {exit_status}); it was killed, or the memory ran out"

    def _split(self, name: str) -> Path:
        return self.data / f"{name}.jsonl"


def _read_checked(path: Path, kind: TypeAdapter[T]) -> T:
    """Keys that the type does not know are kept, since a later release of the same format may have added them."""
    try:
        content = read_json(path)
        if isinstance(content, dict) and content.get("format", FORMAT) > FORMAT:
            raise InputError(f"{path.parent} has format {content['format']}, which is newer. Upgrade grpo-recipes.")
        kind.validate_python(content)
    except ValidationError as error:
        first = error.errors()[0]
        cause = f"{'.'.join(map(str, first['loc'])) or 'its content'}: {first['msg']}"
    except (OSError, ValueError, TypeError) as error:
        cause = str(error)
    else:
        return content
    raise InputError(f"{path} cannot be read ({cause}). Check the folder, or restore the file.")
