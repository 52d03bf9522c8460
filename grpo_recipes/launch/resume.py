"""Decides what a launch may do with a folder that already holds something."""

from collections.abc import Iterator
from dataclasses import dataclass, field

from grpo_recipes.backends.base import backend_of
from grpo_recipes.config.schema import Method
from grpo_recipes.config.typed_keys import is_about_a_key
from grpo_recipes.core.errors import InputError, refuse
from grpo_recipes.launch.code_digests import check_code
from grpo_recipes.launch.plan import Plan
from grpo_recipes.rewards import llm_judge
from grpo_recipes.run.run import Run
from grpo_recipes.store import checkpoints
from grpo_recipes.store.files import is_in_use
from grpo_recipes.store.folder import RunFolder
from grpo_recipes.store.state import RunState
from grpo_recipes.store.steps import StepLog
from grpo_recipes.system.secrets import flatten

# None of these changes what is learned. The models and the data are compared by fingerprint instead of by name.
_MAY_CHANGE = (
    *("output_dir", "share_prompts", "checkpoint_minutes", "strategy.saved_dtype", "model.id", "model.revision"),
    *("backend.", "guards.", "check.", "wandb.", "origin.", "decoding.", "dataset.", "prompt.", "teacher."),
    *("batch.per_device", "batch.max_tokens", "tools.straggler_seconds"),
    *("eval.dataset", "eval.batch_size", "eval.size", "eval.validation_size", "eval.every_steps"),
    *("eval.earlier", "eval.min_accuracy", "eval.no_worse"),
    *("reward.timeout_seconds", "reward.retries", "reward.retry_seconds", "reward.workers"),
    *("trainer.log_", "trainer.report_to", "trainer.run_name"),
    *("trainer.ddp_timeout", "trainer.torch_empty_cache_steps"),
)
_MAY_CHANGE_IN_A_STAGE = ("max_steps", "num_train_epochs", "save_", "activation_checkpointing", "push_to_hub")
_REACHING_A_JUDGE = ("endpoint", "key_variable", "concurrency", "timeout_seconds")
# These say where a remote run's checkpoints are.
_PLACE = ("_target_", "region", "bucket", "prefix", "context", "namespace", "claim")


@dataclass(frozen=True)
class Start:
    """`finished` leaves nothing to do. `extends` trains a finished run further."""

    # By stage, the step that it goes on from.
    steps: dict[str, int] = field(default_factory=dict)
    finished: bool = False
    extends: bool = False
    fresh: bool = False


def find_start(plan: Plan, job_is_active: bool = False) -> Start:
    folder = plan.run.folder
    if not folder.state.exists():
        if is_in_use(folder.path):
            raise InputError(f"output_dir={folder.path} holds files that are not a run. Choose a new or empty folder.")
        return Start(fresh=True)
    state = folder.read_state()
    if state["task"] != plan.task:
        raise InputError(f"output_dir={folder.path} holds a run of `{state['task']}`. Choose another folder.")
    if not (job_is_active or folder.has_progress()):
        # It never trained, so there is nothing to lose.
        return Start(fresh=not folder.config.exists() or any(_changes(plan, folder)) or any(check_code(plan.run)))
    changes = list(_changes(plan, folder))
    if changes:
        refuse([f"output_dir={folder.path} holds a different run. Undo these changes, or use a new folder:", *changes])
    steps = {log.stage: _saved_step(state, log) for log in folder.step_logs}
    finished = state["status"] == "finished"
    resized = [log for log in folder.step_logs if plan.steps_of(log) != log.counts(state)["max_steps"]]
    if finished and not (resized or job_is_active):
        return Start(steps, finished=True)
    for log in resized:
        _check_new_length(plan, state, log, job_is_active)
    loads_checkpoint = any(step and stage not in state.get("finished_stages", []) for stage, step in steps.items())
    before = state["processes"]
    if loads_checkpoint and before != plan.hardware.world_size:
        raise InputError(f"backend.processes: {folder.path} was saved by {before} processes, and resumes on {before}.")
    return Start(steps, extends=finished)


def _saved_step(state: RunState, log: StepLog) -> int:
    """A remote run's checkpoints are out of sight. Its workers verify the one that they last reported."""
    if state["remote_folder"]:
        return log.counts(state)["checkpoint"]
    return max(checkpoints.whole_steps(log.checkpoints), default=0)


def _check_new_length(plan: Plan, state: RunState, log: StepLog, job_is_active: bool) -> None:
    path = plan.run.folder.path
    step = _saved_step(state, log)
    setting = f"{log.section}.max_steps"
    if job_is_active:
        raise InputError(f"{setting}: the job of {path} is still active. Wait for it, or `stop` it.")
    if list(plan.run.method.stages)[-1] != log.stage:
        raise InputError(f"{setting}: {path} does not end with {log.stage.upper()}. Undo it, or use a new folder.")
    reached = log.counts(state)["max_steps"] if state["status"] == "finished" else step
    if plan.steps_of(log) < reached:
        raise InputError(f"{setting}: {path} is at step {reached} already. Raise it, or use a new folder.")
    if step < reached:
        raise InputError(
            f"{path} has no checkpoint of its last step to extend. "
            f"Start a new run from its result with model.id={path}."
        )


def _changes(plan: Plan, folder: RunFolder) -> Iterator[str]:
    state = folder.read_state()
    before = flatten(Run.from_folder(folder).to_settings())
    now = flatten(plan.run.to_settings())
    changed = {
        key: f"{key} was {before.get(key)!r} and is now {now.get(key)!r}."
        for key in sorted(before.keys() | now.keys())
        if before.get(key) != now.get(key) and not is_about_a_key(key, before.get(key))
    }
    may_change = _may_change(plan.run)
    place = [f"backend.{name}" for name in (*_PLACE, *backend_of(plan.run).place_settings)]
    yield from (sentence for key, sentence in changed.items() if key in place or not key.startswith(may_change))

    if plan.teacher and "teacher" in state and state["teacher"]["fingerprint"] != plan.teacher.fingerprint:
        yield changed.get("teacher.model", "teacher.model: its weights have changed.")

    data = state["data"]
    if state["model"]["fingerprint"] != plan.model.fingerprint:
        commit = state["model"]["revision"]
        moved = f"its weights have changed; set model.revision={commit}" if commit else "its files have changed"
        yield changed.get("model.id", f"model.id: {moved}.")
    elif data["fingerprint"] != plan.data.fingerprint:
        causes = [sentence for key, sentence in changed.items() if key.startswith(("dataset.", "prompt.", "eval."))]
        yield from causes or [
            f"dataset: the rows have changed since the run began. `resume {folder.path}` goes on with the stored ones."
        ]
    elif data["columns_fingerprint"] not in (None, plan.data.columns_fingerprint):
        yield f"dataset: the rewards' columns have changed. `resume {folder.path}` goes on with the stored ones."
    elif plan.run.method != Method() and data["gold_fingerprint"] not in (None, plan.data.gold_fingerprint):
        yield f"dataset: its demonstrations have changed. `resume {folder.path}` goes on with the stored ones."


def _may_change(run: Run) -> tuple[str, ...]:
    in_stages = [f"{log.section}.{key}" for log in run.folder.step_logs for key in _MAY_CHANGE_IN_A_STAGE]
    judges = [name for name, term in run.reward.terms.items() if term.target.startswith(llm_judge.__name__)]
    in_judges = [f"reward.terms.{name}.{key}" for name in judges for key in _REACHING_A_JUDGE]
    return (*_MAY_CHANGE, *in_stages, *in_judges)
