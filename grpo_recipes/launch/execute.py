"""Takes a Run from its checks to its result: plan, prepare the folder, hand it to the backend."""

import dataclasses
import gc
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from grpo_recipes.backends import control
from grpo_recipes.backends.base import backend_of
from grpo_recipes.core.errors import InputError
from grpo_recipes.launch.describe import describe_plan
from grpo_recipes.launch.new_folder import new_state, write_gate, write_inputs
from grpo_recipes.launch.plan import Plan, check_settings, make_plan
from grpo_recipes.launch.plan_figures import plan_figures
from grpo_recipes.launch.resume import Start, find_start
from grpo_recipes.launch.stored import Stored
from grpo_recipes.reports.gate import result_of
from grpo_recipes.reports.run_report import update_report
from grpo_recipes.reports.summary import describe_result
from grpo_recipes.run.run import Run
from grpo_recipes.store.files import write_text
from grpo_recipes.store.folder import HELD_OUT, Result
from grpo_recipes.store.lock import lock_folder
from grpo_recipes.store.state import RunState, Task
from grpo_recipes.system.disk import full_disk_reason
from grpo_recipes.system.noise import captured_noise


def checked_plan(
    run: Run,
    task: Task = "train",
    known: dict[str, Any] | None = None,
    stored: Stored | None = None,
    is_launched: bool = True,
) -> Plan:
    """`stored` is the run whose rows are meant. A training run finds that in its own folder."""
    if task == "train":
        stored = stored or Stored.of(run.folder)
        if stored:
            run = stored.settings_for(run)
    with captured_noise() as noise, _without_collections():
        plan = make_plan(run, task, {} if known is None else known, stored, is_launched)
    return dataclasses.replace(plan, library_output=noise.getvalue())


def check(run: Run, with_probe: bool = False, with_trial: bool = False) -> tuple[Plan, dict[str, Any]]:
    """Prints the plan, and also returns its figures."""
    plan = checked_plan(run, is_launched=with_probe or with_trial)
    start = find_start(plan)
    print(describe_plan(plan, start, in_full=True), flush=True)
    figures = plan_figures(plan, start)
    if with_probe:
        with captured_noise():
            from grpo_recipes.launch.probe import probe

            found = probe(plan)
        print(found)
        figures["probe"] = found
    print("No problem found." if not plan.warnings else "Nothing that would ruin the run was found.")
    return plan, figures


def launch(run: Run, task: Task = "train", stored: Stored | None = None) -> Result:
    if run.backend.dry_run:
        # It may not use the network, so the model and the data are left to the verb `check`.
        with captured_noise():
            check_settings(run, task)
        print(backend_of(run).describe(run))
        return Result("dry_run", None, run.folder.path, None)
    result = execute(checked_plan(run, task, stored=stored))
    print(describe_result(result), flush=True)
    return result


def execute(plan: Plan, detach: bool = False, baseline: Path | None = None, heading: str | None = None) -> Result:
    """`baseline` has another run's answers from the same model on the same rows. `heading` is shown for the plan."""
    run, folder = plan.run, plan.run.folder
    backend = backend_of(run)
    is_new = not folder.state.exists()
    if is_new:
        # Both refuse before the folder or its lock is made.
        find_start(plan)
        backend.preflight(run, plan.estimate.disk)
    with lock_folder(folder.path):
        active = folder.state.exists() and bool(folder.read_job()) and control.refresh_held(folder)
        start = find_start(plan, active)
        print(heading or describe_plan(plan, start), flush=True)
        try:
            if active or start.finished:
                write_gate(run)
            if active:
                print(f"Still active: {folder.read_job()['where']}", flush=True)
            elif not start.finished:
                if not is_new:
                    backend.preflight(run, plan.estimate.disk)
                _prepare_folder(plan, start, baseline)
                backend.start(run)
            if (active or not start.finished) and not detach:
                backend.follow(run)
        except OSError as error:
            reason = full_disk_reason(error, folder.path)
            if not reason:
                raise
            with suppress(OSError):
                if folder.state.exists() and folder.is_unfinished() and not folder.read_job():
                    folder.update_state(status="failed", reason=reason, phase=None)
            raise InputError(reason) from error
        finally:
            update_report(folder)
        return result_of(folder)


@contextmanager
def _without_collections() -> Iterator[None]:
    """Importing the libraries and reading the data make millions of objects, and almost no garbage."""
    was_on = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_on:
            gc.enable()


def _prepare_folder(plan: Plan, start: Start, baseline: Path | None) -> None:
    folder = plan.run.folder
    state = _initial_state(plan, start)
    folder.reserve_space()
    if start.fresh:
        folder.baseline.unlink(missing_ok=True)
    else:
        folder.keep_baseline_only_with(sum(len(plan.data.splits.get(name, ())) for name in HELD_OUT))
        before = folder.read_state()
        if start.steps.get(folder.grpo.stage, 0) < before["checkpoint"]:
            folder.keep_metrics_aside()
        state["remote_folder"], state["wandb_id"] = before["remote_folder"], before["wandb_id"]
        state["finished_stages"] = before.get("finished_stages", [])
        state["update_kept"] = before.get("update_kept", {})
        state["reward_usage"] = before.get("reward_usage", {})
    folder.set_result_aside()
    write_inputs(plan.run, state, plan.data)
    folder.shared_baseline.unlink(missing_ok=True)
    if baseline:
        write_text(folder.shared_baseline, baseline.read_text(encoding="utf-8"))
    folder.failure.unlink(missing_ok=True)
    with folder.log.open("a", encoding="utf-8") as log:
        log.write(plan.library_output)
    if plan.task == "train":
        folder.metrics.touch()
    for stage in plan.work.stages:
        if stage not in state.get("finished_stages", []):
            folder.step_log(stage).rewind(start.steps.get(stage, 0))


def _initial_state(plan: Plan, start: Start) -> RunState:
    state: RunState = {
        **new_state(plan.run, plan.task, plan.model, plan.data),
        "baseline": plan.baseline.to_state() if plan.baseline else None,
        "estimated_memory_bytes": round(plan.estimate.peak),
        "micro_batch_tokens": plan.work.micro_batch_tokens,
        "dollars_per_hour": plan.hardware.dollars_per_hour,
        "processes": plan.hardware.world_size,
        "planned_gpu": plan.hardware.gpu,
    }
    if plan.teacher:
        state["teacher"] = plan.teacher.to_state()
    for name, stage in plan.work.stages.items():
        log = plan.run.folder.step_log(name)
        step = start.steps.get(name, 0)
        state |= log.with_counts(state, max_steps=stage.steps, checkpoint=step, resumed_from_step=step)
    return state
