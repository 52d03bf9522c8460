"""What every launch writes into its run folder."""

import secrets

import yaml

from grpo_recipes.data.prepare import PreparedData
from grpo_recipes.launch.code_digests import code_digests
from grpo_recipes.run.models import ModelSource
from grpo_recipes.run.run import Run
from grpo_recipes.store.files import write_json, write_text
from grpo_recipes.store.folder import FORMAT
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
    for name, rows in data.splits.items():
        run.folder.write_split(name, rows)
    # Without it, a launch that failed before this line is started afresh.
    write_text(run.folder.config, yaml.safe_dump(run.to_settings(), sort_keys=False, allow_unicode=True))
