"""One W&B run for each job, from rank 0. Nothing that W&B does may fail or hold up the training."""

import netrc
import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, cast
from urllib.parse import urlsplit

from grpo_recipes.core.errors import first_line
from grpo_recipes.core.secrets import flatten, redact
from grpo_recipes.run.run import Run
from grpo_recipes.store.files import read_lines
from grpo_recipes.store.status import Status
from grpo_recipes.store.steps import StepLog

# A job must not go on costing while W&B cannot be reached. What is not sent stays on disk.
_TIMEOUTS = {"init_timeout": 60, "finish_timeout": 1200}


@contextmanager
def tracking(run: Run, status: Status) -> Iterator[None]:
    tracked = _start(run, status) if status.writes else None
    if tracked is None:
        yield
        return

    def log(steps: StepLog, metrics: dict[str, Any]) -> None:
        with _only_a_warning(status):
            tracked.log({steps.prefix + name: value for name, value in metrics.items() if value is not None})

    status.on_step = log
    try:
        yield
    except BaseException as error:
        with _only_a_warning(status):
            tracked.summary.update({"status": "failed", "reason": redact(first_line(error))})
            tracked.finish(exit_code=1)
        raise
    with _only_a_warning(status):
        _log_results(tracked, run)
    with _only_a_warning(status):
        tracked.finish()


def choose_mode(run: Run) -> tuple[str, str | None]:
    """The mode, and a warning where it is not the one that was asked for."""
    mode: str = run.wandb.mode
    if mode == "auto":
        mode = os.environ.get("WANDB_MODE") or ("online" if "wandb" in run.reporters or _has_login() else "disabled")
    if mode in ("offline", "dryrun", "disabled"):
        return mode.replace("dryrun", "offline"), None
    if not _has_login():
        return "offline", "W&B has no login, so it logs offline. Run `wandb login`, or pass on WANDB_API_KEY."
    return "online", None


def _has_login() -> bool:
    if os.environ.get("WANDB_API_KEY") or os.environ.get("WANDB_IDENTITY_TOKEN_FILE"):
        return True
    host = urlsplit(os.environ.get("WANDB_BASE_URL", "https://api.wandb.ai")).netloc
    try:
        return host in netrc.netrc(os.environ.get("NETRC")).hosts
    except (OSError, netrc.NetrcParseError):
        return False


def _start(run: Run, status: Status) -> Any:
    mode, warning = choose_mode(run)
    status.warn(warning)
    for attempt in {"online": ("online", "offline"), "offline": ("offline",)}.get(mode, ()):
        with _only_a_warning(status, "; it logs offline instead" if attempt == "online" else ""):
            tracked = _init(run, attempt)
            status.update(wandb_url=tracked.url if attempt == "online" else None)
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
    state, settings = run.folder.read_state(), run.to_settings()
    choices = {f"{group}_choice": name for group, name in settings.pop("origin")["choices"].items()}
    tracked = wandb.init(
        id=state["wandb_id"],
        resume="allow" if mode == "online" else None,
        dir=run.folder.path,
        project=run.wandb.project,
        entity=run.wandb.entity,
        tags=run.wandb.tags,
        group=run.wandb.group or run.origin.sweep,
        name=run.wandb.name or state["name"],
        job_type=state["task"],
        config=settings | choices,
        allow_val_change=True,
        # The console may hold what a library printed of a secret. On SageMaker, W&B would replace our id and group.
        settings=wandb.Settings(mode=mode, console="off", disable_git=True, sagemaker_disable=True, **_TIMEOUTS),
    )
    # W&B's own step may not go back, and ours does when a run resumes from a checkpoint.
    tracked.define_metric("*", step_metric="step")
    if "sft" in run.method.stages:
        tracked.define_metric("sft/*", step_metric="sft/step")
    return tracked


def _log_results(tracked: Any, run: Run) -> None:
    import wandb

    folder = run.folder
    state, evaluation = folder.read_state(), cast(dict[str, Any], folder.read_evaluation() or {})
    if parts := evaluation.pop("parts", None):
        table = [[part["by"], redact(part["name"]), part["n"], *_correct(part)] for part in parts]
        tracked.log({"parts": wandb.Table(columns=["by", "name", "rows", "before", "after"], data=table)})
        # There may be hundreds of tools, so those are only in the table.
        evaluation["parts"] = {f"{p.pop('by')}/{p.pop('name')}": p for p in parts if p["by"] != "tool"}
    evaluation["stages"] = {stage.pop("name"): stage for stage in evaluation.get("stages", [])}
    evaluation.get("constant", {}).pop("completion", None)
    splits = {"validation": evaluation.pop("validation", None), "test": evaluation}
    figures = {name.replace(".", "/"): value for name, value in flatten(splits).items() if value is not None}
    if samples := read_lines(folder.samples):
        sides = [side for side in ("before", "after") if samples[0][side]]
        outcome = "reward" if "mean_reward" in evaluation.get("after", {}) else "correct"
        columns = ["id", "split", "prompt", *(f"{side}{part}" for side in sides for part in ("", f"_{outcome}"))]
        rows = [
            [sample["id"], sample["split"], redact(sample["prompt"])]
            + [cell for side in sides for cell in (redact(_transcript(sample[side])), sample[side][outcome])]
            for sample in samples
        ]
        tracked.log({"completions": wandb.Table(columns=list(columns), data=rows)})
    tracked.summary.update(figures | {"status": state["status"], "reason": state["reason"]})
    if run.wandb.log_model and folder.model.exists():
        tracked.log_artifact(str(folder.model), name=f"model-{tracked.id}", type="model")


def _correct(part: dict[str, Any]) -> list[float | None]:
    return [part[side] and part[side].get("correct", part[side].get("mean_reward")) for side in ("before", "after")]


def _transcript(answer: dict[str, Any]) -> str:
    messages = answer.get("episode", {}).get("messages", ())
    return "\n".join(f"{message['role']}: {message['content']}" for message in messages) or answer["completion"]


@contextmanager
def _only_a_warning(status: Status, consequence: str = "") -> Iterator[None]:
    try:
        yield
    except Exception as error:  # The client raises many unrelated types.
        status.warn(redact(f"W&B failed ({first_line(error)}){consequence}."))
