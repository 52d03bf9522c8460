"""A sweep's folder: sweep.json, and a run folder for each point."""

import hashlib
import json
import re
from collections.abc import Collection
from pathlib import Path
from typing import Any

from grpo_recipes.core.errors import InputError
from grpo_recipes.store.files import DamagedFile, read_json, write_json
from grpo_recipes.store.folder import FORMAT, RunFolder, refuse_newer_format

_LONGEST_NAME = 80


class SweepFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.index = path / "sweep.json"
        self.points = self._read_points() if self.index.exists() else []

    def runs(self) -> list[RunFolder]:
        folders = (RunFolder(self.path / point["folder"]) for point in self.points)
        return [folder for folder in folders if folder.state.exists()]

    def place(self, overrides: dict[str, str], swept: Collection[str]) -> Path:
        """The point's folder. It keeps it when the sweep is repeated with more values or more settings."""
        name = _name({key: value for key, value in overrides.items() if key in swept})
        known = [point for point in self.points if point["overrides"] == overrides]
        known += [point for point in self.points if point["folder"] == name]
        if known:
            point = known[0]
        else:
            point = {"folder": name}
            self.points.append(point)
        point["overrides"] = overrides
        return self.path / point["folder"]

    def save(self, **summary: Any) -> None:
        write_json(self.index, {"format": FORMAT, "points": self.points, **summary})

    def _read_points(self) -> list[dict[str, Any]]:
        def parse(index: dict[str, Any]) -> list[dict[str, Any]]:
            refuse_newer_format(self.path, index)
            return [{"folder": Path(p["folder"]).name, "overrides": dict(p["overrides"])} for p in index["points"]]

        try:
            return read_json(self.index, parse)
        except DamagedFile as error:
            fix = "Restore it from a copy, or name the folders of the sweep's points instead."
            raise DamagedFile(self.index, error.cause, fix) from error


def runs_in(path: str) -> list[RunFolder]:
    """A run's folder, or the points of a sweep's."""
    folder = RunFolder(Path(path).expanduser().absolute())
    if folder.state.exists():
        return [folder]
    runs = SweepFolder(folder.path).runs()
    if not runs:
        raise InputError(f"{folder.path} is not a run's or a sweep's folder: it has no run.json. Name its output_dir.")
    return runs


def _name(values: dict[str, str]) -> str:
    """Readable, and free of the signs that a shell or Hydra would take as its own."""
    short = [key.rpartition(".")[2] for key in values]
    keys = short if len(set(short)) == len(short) else list(values)
    exact = "+".join(f"{key}-{value}" for key, value in sorted(zip(keys, values.values(), strict=True)))
    name = re.sub(r"[^\w.+-]", "_", re.sub(r"(\.0*\d{3})\d{6,}", r"\1", exact), flags=re.ASCII)[:_LONGEST_NAME]
    if name != exact:
        name += "-" + hashlib.sha256(json.dumps(values, sort_keys=True).encode()).hexdigest()[:6]
    return name or "point"
