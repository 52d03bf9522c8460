"""Lays out all that a job needs. Large files are links, so nothing is copied before it is sent.

code/    this package, its requirements, and the scripts that start it
train/   the config, the state and the prepared rows, as in a run folder; own/ has the person's code and files
model/   weights that are not on the Hub
"""

import functools
import shutil
import sys
import zipfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import yaml

from grpo_recipes.backends.remote.own_code import OwnCode
from grpo_recipes.backends.remote.requirements import image_needs, job_requirements
from grpo_recipes.core.example import answer_file
from grpo_recipes.run.models import ModelSource
from grpo_recipes.run.run import Run
from grpo_recipes.run.training_history import trained_on, write_fingerprints
from grpo_recipes.store.files import write_json, write_text
from grpo_recipes.store.folder import RunFolder
from grpo_recipes.store.state import models_in

_PACKAGE = Path(__file__).parents[2]
_SCRIPTS = Path(__file__).parent / "scripts"
_NAMES_SHOWN = 10


def lay_out_payload(
    root: Path,
    run: Run,
    job: Mapping[str, Any],
    node_requirements: Sequence[str],
    requirements: Sequence[str],
    files: Sequence[str],
    with_data: bool,
) -> None:
    """Without the data, the job prepares it again. Rows of earlier runs are in no dataset, so those need the data."""
    with_data = with_data or "earlier" in run.folder.read_state()["data"]["rows"]
    shutil.rmtree(root, ignore_errors=True)
    own = OwnCode()
    settings = _send_settings(run.to_settings(), own, with_data)
    own.add_module(job["node"])
    for name in files:
        own.add_path(name)
    _link(root / "code", {file.name: file for file in _SCRIPTS.iterdir() if file.is_file()})
    _zip_package(root / "code/grpo_recipes.zip")
    text = job_requirements(run, [*node_requirements, *own.requirements, *requirements])
    write_text(root / "code/requirements.txt", text)
    write_json(root / "code/job.json", {**job, "image_needs": image_needs(run, requirements)})

    sent = RunFolder(root / "train")
    state = run.folder.read_state()
    for role, model in models_in(state).items():
        _send_model(ModelSource(**model), root / "model" / role)
    write_json(sent.state, state | {"job": {"token": job["token"]}})
    write_text(sent.config, yaml.safe_dump(settings, sort_keys=False, allow_unicode=True))
    _send_data(run.folder, sent if with_data else None, own)
    _link(sent.path / "own", own.files)
    if own.files and with_data:
        more = f" and {len(own.files) - _NAMES_SHOWN} more" if len(own.files) > _NAMES_SHOWN else ""
        print(f"Sending your own files: {', '.join(list(own.files)[:_NAMES_SHOWN])}{more}", file=sys.stderr)


def _send_model(model: ModelSource, target: Path) -> None:
    known = trained_on(model)
    for part, path in (("base", model.base), ("adapter", model.adapter)):
        if path and Path(path).is_absolute():
            _link(target / part, _files_in(Path(path)))
            if known:
                # The job cannot see the runs that made the model. This replaces a link, and leaves its target alone.
                write_fingerprints(target / part, known)


def _send_settings(settings: dict[str, Any], own: OwnCode, with_data: bool) -> dict[str, Any]:
    """The backend's code stays here, and so does that of the datasets where their rows are sent."""
    datasets = [settings["dataset"], settings["eval"]["dataset"]] if with_data else []
    return own.add_settings(settings, staying=[settings["backend"], *datasets])


def _send_data(folder: RunFolder, sent: RunFolder | None, own: OwnCode) -> None:
    """The files that answers name go along, also where the job prepares the rows again."""
    move = functools.cache(own.add_path)
    for name in folder.read_state()["data"]["rows"]:
        rows = folder.read_split(name)
        for row in rows:
            file = answer_file(row.example)
            if file and Path(file).is_file():
                row.example.answer["file"] = move(file)
        if sent:
            sent.write_split(name, rows)
    if sent and folder.shared_baseline.exists():
        _link(sent.data, {folder.shared_baseline.name: folder.shared_baseline})


def _zip_package(target: Path) -> None:
    """One file uploads much faster than a hundred. It is left uncompressed, for the ConfigMap's better compression."""
    with zipfile.ZipFile(target, "w", strict_timestamps=False) as archive:
        for file in sorted([*_PACKAGE.rglob("*.py"), *_PACKAGE.glob("data/*.yaml")]):
            archive.write(file, file.relative_to(_PACKAGE.parent))


def _files_in(folder: Path) -> dict[str, Path]:
    return {file.name: file for file in folder.iterdir() if file.is_file() and not file.name.startswith(".")}


def _link(folder: Path, files: Mapping[str, Path]) -> None:
    for name, file in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).symlink_to(file.resolve())
