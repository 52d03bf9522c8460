"""The plan's line on W&B."""

import os

from grpo_recipes.backends.base import backend_of
from grpo_recipes.backends.remote.launcher import RemoteBackend
from grpo_recipes.backends.remote.tracking import describe_job
from grpo_recipes.run.run import Run
from grpo_recipes.worker.wandb_mode import choose_mode, describe_choice, find_wish


def describe_tracking(run: Run) -> str:
    backend = backend_of(run)
    if isinstance(backend, RemoteBackend):
        return describe_job(run, backend.sees_home)
    return describe_choice(run, find_wish(run, os.environ), choose_mode(run))
