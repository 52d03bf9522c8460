"""A disk that both a job and the launching machine see: the payload goes onto it, and the results are read from it."""

import os
import shutil
from pathlib import Path

from grpo_recipes.backends.job import JobRecord
from grpo_recipes.store.folder import RunFolder


def copy_payload(payload: Path, target: Path) -> None:
    """Only weights are linked. A later edit of the person's code or data must not reach a job that waits."""
    shutil.copytree(payload, target, ignore=lambda folder, _: ["model"] if Path(folder) == payload else [])
    if (payload / "model").exists():
        shutil.copytree(payload / "model", target / "model", copy_function=_link_or_copy)


def folder_of(job: JobRecord, path: Path) -> RunFolder | None:
    """The workers' run folder, unless it is out of sight or holds another attempt at the same run."""
    remote = RunFolder(path)
    return remote if remote.state.exists() and remote.read_job().get("token") == job["token"] else None


def copy_model(remote: RunFolder, target: Path, stage: str | None = None) -> None:
    model = remote.stage_result(stage) if stage else remote.model
    for file in model.glob("*"):
        _link_or_copy(file, target / file.name)


def _link_or_copy(source: str | Path, target: str | Path) -> None:
    try:
        os.link(os.path.realpath(source), target)
    except OSError:
        shutil.copyfile(source, target)
