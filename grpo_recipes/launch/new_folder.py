"""What every launch writes into its run folder."""

import secrets
from typing import Any

import yaml

from grpo_recipes.data.prepare import PreparedData
from grpo_recipes.launch.code_digests import code_digests
from grpo_recipes.run.models import ModelSource
from grpo_recipes.run.run import Run
from grpo_recipes.store.files import write_json, write_text
from grpo_recipes.store.folder import FORMAT, RunFolder
from grpo_recipes.store.state import RunState, Task
from grpo_recipes.store.versions import installed_versions


def new_state(run: Run, task: Task, model: ModelSource, data: PreparedData) -> RunState:
    return {
        "format": FORMAT,
        "task": task,
        "name": run.folder.path.name,
        "status": "submitted",
        "reason": None,
        "phase": "starting",
        "resumed_from_step": 0,
        "checkpoint": 0,
        "max_steps": 0,
        "warnings": [],
        "versions": installed_versions(),
        "model": model.to_state(),
        "baseline": None,
        "data": data.summary(),
        "code": code_digests(run),
        "estimated_memory_bytes": 0,
        "processes": 1,
        "distributed": None,
        "share_prompts": None,
        "job": None,
        "remote_folder": None,
        "wandb_id": secrets.token_hex(6),
    }


def write_inputs(run: Run, state: RunState, data: PreparedData) -> None:
    # The state comes first: it is what marks the folder as a run's.
    write_json(run.folder.state, state)
    if "earlier" not in data.splits:
        run.folder.split("earlier").unlink(missing_ok=True)  # An attempt with another model may have left it.
    for name, rows in data.splits.items():
        run.folder.write_split(name, rows)
    # Without it, a launch that failed before this line is started afresh.
    _write_config(run.folder, run.to_settings())


def write_gate(run: Run) -> None:
    """For a launch that starts nothing. The gate is judged from the folder, so a new one must be stored there."""
    settings = run.folder.written_settings()
    gate = {"min_accuracy": run.eval.min_accuracy, "no_worse": run.eval.no_worse}
    stored = Run.from_folder(run.folder).eval
    if any(getattr(stored, name) != value for name, value in gate.items()):
        _write_config(run.folder, settings | {"eval": settings["eval"] | gate})
        run.folder.update_state()  # The report is drawn again when the state is newer.


def _write_config(folder: RunFolder, settings: dict[str, Any]) -> None:
    write_text(folder.config, yaml.safe_dump(settings, sort_keys=False, allow_unicode=True))
