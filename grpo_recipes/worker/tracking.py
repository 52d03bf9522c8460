"""One W&B run for each job, from rank 0. Nothing that W&B does may fail or hold up the training."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from grpo_recipes.core.errors import first_line
from grpo_recipes.run.run import Run
from grpo_recipes.store.folder import FINGERPRINTS
from grpo_recipes.store.handover import for_a_service
from grpo_recipes.store.status import Status
from grpo_recipes.store.steps import StepLog
from grpo_recipes.worker import wandb_content
from grpo_recipes.worker.wandb_mode import choose_mode

_CLIENT_SETTINGS = {
    # A job must not go on costing while W&B cannot be reached. What is not sent stays on disk.
    "init_timeout": 60,
    "finish_timeout": 1200,
    # On SageMaker, W&B would replace our id and group.
    "sagemaker_disable": True,
    # By itself the client would send the console, the command line, the code, and the names of folders and machines.
    "console": "off",
    "x_disable_meta": True,
    "x_save_requirements": False,
    "disable_git": True,
    "save_code": False,
    "host": "",
    "program": "grpo-recipes",
}
# The fingerprints let anyone confirm a guessed request, and PEFT's card names the base model's folder.
_NOT_IN_ARTIFACTS = (FINGERPRINTS, "README.md")


@contextmanager
def tracking(run: Run, status: Status) -> Iterator[None]:
    tracked = _start(run, status) if status.writes else None
    if tracked is None:
        yield
        return

    def log(steps: StepLog, metrics: dict[str, Any]) -> None:
        with _only_a_warning(status):
            tracked.log({steps.prefix + name: value for name, value in wandb_content.figures_in(metrics).items()})

    status.on_step = log
    try:
        yield
    except BaseException as error:
        with _only_a_warning(status):
            tracked.summary.update(wandb_content.failure(run, error))
            tracked.finish(exit_code=1)
        raise
    with _only_a_warning(status):
        _log_results(tracked, run)
    with _only_a_warning(status):
        tracked.finish()


def _start(run: Run, status: Status) -> Any:
    choice = choose_mode(run)
    status.warn(choice.warning)
    if choice.mode == "online":
        with _only_a_warning(status, "; it logs offline instead"):
            tracked = _init(run, "online")
            status.update(wandb_url=tracked.url)
            return tracked
    if choice.mode != "disabled":
        with _only_a_warning(status):
            tracked = _init(run, "offline")
            status.update(wandb_url=None)
            return tracked
    return None


def _init(run: Run, mode: str) -> Any:
    os.environ.setdefault("WANDB_ERROR_REPORTING", "false")
    # Tables and models wait here until they are uploaded, so an offline run can be synced from its folder.
    os.environ.setdefault("WANDB_DATA_DIR", str(run.folder.wandb))
    # A launcher that uses W&B itself, as a notebook may, passes on a service that this process could not restart.
    os.environ.pop("WANDB_SERVICE", None)
    import wandb

    wandb.teardown()  # An attempt that failed still holds the run's id.
    state = run.folder.read_state()
    tracked = wandb.init(
        id=state["wandb_id"],
        # An offline file records this too. Without it, `wandb sync` lets a later part replace the earlier history.
        resume="allow",
        dir=run.folder.path,
        project=run.wandb.project,
        entity=run.wandb.entity,
        tags=run.wandb.tags,
        group=run.wandb.group or run.origin.sweep,
        name=wandb_content.name_of(run, state["name"]),
        job_type=state["task"],
        config=wandb_content.config_of(run),
        allow_val_change=True,
        settings=wandb.Settings(mode=mode, **_CLIENT_SETTINGS),
    )
    # W&B's own step may not go back, and ours does when a run resumes from a checkpoint.
    tracked.define_metric("*", step_metric="step")
    for log in run.folder.step_logs:
        if not log.is_main and log.stage in run.method.stages:
            tracked.define_metric(f"{log.prefix}*", step_metric=f"{log.prefix}step")
    return tracked


def _log_results(tracked: Any, run: Run) -> None:
    import wandb

    tracked.summary.update(wandb_content.summary_of(run))
    for name, table in wandb_content.tables_of(run).items():
        tracked.log({name: wandb.Table(columns=table.columns, data=table.rows)})
    if run.wandb.log_model and run.folder.model.exists():
        with for_a_service(run.folder.model, _NOT_IN_ARTIFACTS) as model:
            tracked.log_artifact(str(model), name=f"model-{tracked.id}", type="model")


@contextmanager
def _only_a_warning(status: Status, consequence: str = "") -> Iterator[None]:
    try:
        yield
    except Exception as error:  # The client raises many unrelated types.
        status.warn(f"W&B failed ({first_line(error)}){consequence}.")
