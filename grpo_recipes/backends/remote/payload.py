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
from typing import TYPE_CHECKING, Any

import yaml

import grpo_recipes
from grpo_recipes.backends.remote.own_code import OwnCode
from grpo_recipes.backends.remote.requirements import job_requirements
from grpo_recipes.core.example import answer_file
from grpo_recipes.run.run import Run
from grpo_recipes.store.files import write_json, write_text
from grpo_recipes.store.folder import RunFolder

if TYPE_CHECKING:
    from grpo_recipes.backends.remote.launcher import Remote, Submission

_SCRIPTS = Path(__file__).parent / "scripts"
_NAMES_SHOWN = 10


def write_payload(
    launcher: "Remote",
    submission: "Submission",
    seen_at: str,
    job: dict[str, Any],
    requirements: Sequence[str] = (),
    with_data: bool = True,
) -> Path:
    """`seen_at` is where the job will find the payload. Without the data, the job prepares it again."""
    run, root = submission.run, submission.scratch / "payload"
    shutil.rmtree(root, ignore_errors=True)
    settings, own = _settings_and_own_code(run, launcher.files, with_data)
    _link(root / "code", {file.name: file for file in _SCRIPTS.iterdir() if file.is_file()})
    _zip_package(root / "code/grpo_recipes.zip")
    text = job_requirements(run, [*requirements, *own.requirements, *launcher.requirements])
    write_text(root / "code/requirements.txt", text)
    write_json(root / "code/job.json", {**job, "token": submission.token})

    sent, state = RunFolder(root / "train"), run.folder.read_state()
    for role in ("model", "baseline"):
        state[role] = state[role] and _send_model(state[role], root, f"model/{role}", seen_at)
    write_json(sent.state, state | {"job": {"token": submission.token}})
    write_text(sent.config, yaml.safe_dump(settings, sort_keys=False, allow_unicode=True))
    _send_data(run.folder, sent if with_data else None, own)
    _link(sent.path / "own", own.files)
    if own.files and with_data:
        more = f" and {len(own.files) - _NAMES_SHOWN} more" if len(own.files) > _NAMES_SHOWN else ""
        print(f"Sending your own files: {', '.join(list(own.files)[:_NAMES_SHOWN])}{more}", file=sys.stderr)
    return root


def _settings_and_own_code(run: Run, files: Sequence[str], with_data: bool) -> tuple[dict[str, Any], OwnCode]:
    settings, own = run.to_settings(), OwnCode()
    reward = settings["reward"]
    sections = [*reward["terms"].values(), reward["judge"], *settings["tools"]["use"].values()]
    datasets = [settings["dataset"], *settings["dataset"].get("parts", {}).values(), settings["eval"]["dataset"]]
    sections += [] if with_data else datasets
    for section in filter(None, sections):
        own.add_module(section["_target_"])
        if section.get("documents"):
            section["documents"] = own.add_path(section["documents"])
        section.update(own.add_options({key: value for key, value in section.items() if key != "parts"}))
    for name in files:
        own.add_path(name)
    return settings, own


def _send_data(folder: RunFolder, sent: RunFolder | None, own: OwnCode) -> None:
    """The files that answers name go along, also where the job prepares the rows again."""
    move = functools.cache(own.add_path)
    for name in ("train", "validation", "test"):
        rows = folder.read_split(name)
        for row in rows:
            if (file := answer_file(row.example)) and Path(file).is_file():
                row.example.answer["file"] = move(file)
        if sent:
            sent.write_split(name, rows)
    if sent and folder.shared_baseline.exists():
        _link(sent.data, {folder.shared_baseline.name: folder.shared_baseline})


def _zip_package(target: Path) -> None:
    """One file uploads much faster than a hundred. It is left uncompressed, for the ConfigMap's better compression."""
    package = Path(grpo_recipes.__file__).parent
    with zipfile.ZipFile(target, "w", strict_timestamps=False) as archive:
        for file in sorted(package.rglob("*.py")):
            archive.write(file, file.relative_to(package.parent))


def _send_model(source: dict[str, Any], root: Path, name: str, seen_at: str) -> dict[str, Any]:
    moved = {}
    for part in ("base", "adapter"):
        if source[part] and Path(source[part]).is_absolute():
            _link(root / name / part, _files_in(Path(source[part])))
            moved[part] = f"{seen_at}/{name}/{part}"
    return source | moved


def _files_in(folder: Path) -> dict[str, Path]:
    return {file.name: file for file in folder.iterdir() if file.is_file() and not file.name.startswith(".")}


def _link(folder: Path, files: Mapping[str, Path]) -> None:
    for name, file in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).symlink_to(file.resolve())
