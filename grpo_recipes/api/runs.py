"""`open_run`, and the ways in which Python code may name a run."""

import os
from dataclasses import dataclass
from pathlib import Path

from grpo_recipes.backends import control
from grpo_recipes.core.errors import InputError
from grpo_recipes.reports.gate import result_of
from grpo_recipes.reports.summary import describe_status
from grpo_recipes.run.run import Run
from grpo_recipes.store.folder import Result, RunFolder
from grpo_recipes.store.results import Metrics, Sample
from grpo_recipes.store.sweep import runs_in

RunLike = str | os.PathLike[str] | Run | Result


@dataclass(frozen=True, kw_only=True)
class OpenedRun(Result):
    """How a run stood when it was opened. `step` and `max_steps` are those of the `stage` that trained last."""

    task: str
    phase: str | None
    stage: str | None
    step: int
    max_steps: int
    warnings: list[str]
    job: str | None
    model: Path | None
    report: Path | None

    @classmethod
    def of(cls, folder: RunFolder) -> "OpenedRun":
        state = folder.read_state()
        log = folder.latest_log()
        steps = log.read()
        return cls(
            **vars(result_of(folder)),
            task=state["task"],
            phase=state["phase"],
            stage=log.stage if steps else None,
            step=steps[-1]["step"] if steps else 0,
            max_steps=log.counts(state)["max_steps"],
            warnings=state["warnings"],
            job=folder.read_job().get("where"),
            model=_if_there(folder.model),
            report=_if_there(folder.report),
        )

    def settings(self) -> Run:
        return Run.from_folder(RunFolder(self.folder))

    def samples(self) -> list[Sample]:
        """Each held-out row with its answers before and after."""
        return RunFolder(self.folder).read_samples()

    def metrics(self, stage: str | None = None) -> list[Metrics]:
        """One for each step. By default they are those of the stage that trained last."""
        folder = RunFolder(self.folder)
        stages = list(self.settings().method.stages)
        if stage and stage not in stages:
            raise InputError(f"stage={stage}: the stages of this run are {', '.join(stages)}.")
        log = folder.step_log(stage) if stage else folder.latest_log()
        return log.read()

    def __str__(self) -> str:
        return describe_status(RunFolder(self.folder))


def open_run(run: RunLike) -> OpenedRun:
    """What `status` shows. A remote job is asked how far it has come."""
    folder = one_run(run, "open_run")
    control.refresh(folder)
    return OpenedRun.of(folder)


def path_of(run: RunLike) -> str:
    if isinstance(run, Result):
        return str(run.folder)
    if isinstance(run, Run):
        return str(run.folder.path)
    if not isinstance(run, str | os.PathLike):
        raise InputError(f"A run is named by its folder, its Run or its Result, and not by a {type(run).__name__}.")
    return os.fspath(run)


def one_run(run: RunLike, verb: str) -> RunFolder:
    path = path_of(run)
    first, *others = runs_in(path)
    if others:
        raise InputError(
            f"`{verb}` takes one run, and {path} is a sweep. Name one of its points, such as {first.path}."
        )
    return first


def _if_there(path: Path) -> Path | None:
    return path if path.exists() else None
