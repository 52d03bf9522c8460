"""`check trial=true`: a short run of its own on the real hardware, and what it says about the long one."""

import secrets
import shutil
from dataclasses import replace

from grpo_recipes.backends.base import backend_of
from grpo_recipes.core.errors import InputError
from grpo_recipes.core.hardware import GB
from grpo_recipes.launch.describe import describe_cost, describe_duration, labelled
from grpo_recipes.launch.estimate.duration import Duration, check_time_limit, estimate_duration
from grpo_recipes.launch.estimate.workload import SampledWork
from grpo_recipes.launch.execute import execute
from grpo_recipes.launch.plan import Plan
from grpo_recipes.reports.pace import seconds_per_step
from grpo_recipes.run.run import Run
from grpo_recipes.store.folder import RunFolder
from grpo_recipes.store.status import CONNECTING
from grpo_recipes.system.text import dollars, timespan

_STAGE = "grpo"
_LOG_LINES = 15
_TIGHT_MEMORY = 0.9


def run_trial(plan: Plan) -> bool:
    """Returns whether it passed."""
    run = _trial_run(plan)
    folder = run.folder
    if run.backend.dry_run:
        print(f"\nThe trial would start:\n{backend_of(run).describe(run)}")
        return True
    minutes, hourly = run.check.trial_minutes, plan.hardware.dollars_per_hour
    limit = f"at most {minutes:g} min" + (f" and {dollars(hourly * minutes / 60)}" if hourly else "")
    heading = f"\nStarting a trial of {limit} in {folder.path}"
    work = replace(plan.work, stages={_STAGE: SampledWork(run.trainer["max_steps"])})
    result = execute(replace(plan, run=run, work=work), heading=heading)
    for weights in (folder.checkpoints, folder.model):
        shutil.rmtree(weights, ignore_errors=True)
    passed = result.status == "finished"
    print(_describe_findings(plan, run) if passed else _describe_failure(folder), flush=True)
    return passed


def _trial_run(plan: Plan) -> Run:
    run, settings = plan.run, plan.run.to_settings()
    if _STAGE not in run.method.stages:
        raise InputError("trial=true tries the stage grpo, which this method does not have. Leave it out.")
    # A checkpoint is written only when the completions in hand are used up.
    steps = 2 * run.trainer.get("num_iterations", 1)
    full_length = dict.fromkeys(("min_new_tokens", "max_new_tokens"), run.max_completion_tokens)
    settings["output_dir"] = f"{run.folder.path}-trial-{secrets.token_hex(3)}"
    kind = "TrialWithTeacher" if plan.teacher else "Trial"
    stage = {"_target_": f"grpo_recipes.training.trial.{kind}", "processes": plan.hardware.world_size}
    settings["method"]["stages"] = {_STAGE: stage}
    settings["reward"]["terms"]["trial_noise"] = {"_target_": "grpo_recipes.training.trial.noise"}
    settings["trainer"] |= {
        "max_steps": steps,
        "save_strategy": "steps",
        "save_steps": steps,
        "generation_kwargs": (run.trainer.get("generation_kwargs") or {}) | full_length,
        "mask_truncated_completions": False,
        "report_to": "none",
    }
    settings["tools"]["max_turn_tokens"] = None
    # Each step then has every one of the longest prompts.
    settings["batch"]["draw"] = "epochs"
    # The splits stay the run's own, since a job may have to prepare them again.
    settings["eval"] |= {"every_steps": None, "keep_best": False, "validation_size": plan.work.validation_rows}
    settings["eval"]["prompted_examples"] = 0
    settings["wandb"]["mode"] = "disabled"
    for guard in settings["guards"].values():
        guard["enabled"] = False
    hours = min(run.check.trial_minutes / 60, plan.hardware.max_hours or 24)
    for name, value in {"wait": True, "max_hours": hours, "max_restarts": 0}.items():
        if name in run.backend.options:
            settings["backend"][name] = value
    return Run.from_settings(settings)


def _describe_findings(plan: Plan, run: Run) -> str:
    state = run.folder.read_state()
    steps = run.folder.read_metrics()
    hardware, found = plan.hardware, state["trial"]
    step = seconds_per_step(steps)
    expected_step, whole = _corrected_estimate(plan, run, step, steps[0]["baseline_time"])

    devices = f"{state['processes']} × {state['device']}, in {state['dtype']}; torch {state['versions']['torch']}"
    if state["processes"] > 1:
        devices += "; their collective gave the right sum"
    resume = "not tried: the checkpoint was saved, but the nodes share no disk to read it from"
    if found["resumed"]:
        resume = f"from the checkpoint of step {state['resumed_from_step']}"
    peak: float = state["peak_memory_bytes"]
    if hardware.gpu:
        peak += plan.estimate.always["runtime"]  # There the peak is only that of PyTorch's tensors.
    memory = f" of {hardware.memory_gb:.0f} GB" if hardware.memory_gb else ""
    longest, completion = found["prompt_tokens"][-1], steps[0]["completions/mean_length"]
    lines = {
        "Devices": devices,
        "Steps": f"{len(steps)}, with prompts of up to {longest} tokens, completions of {completion:.0f}",
        "Resume": resume,
        "Memory": f"{peak / GB:.1f} GB{memory} at the peak; the estimate was {plan.estimate.peak / GB:.1f} GB",
        "Step": f"{timespan(step)}; the estimate for these prompts was {timespan(expected_step)}",
        "Full run": describe_duration(whole, plan.run.folder),
        "Cost": describe_cost(whole.total, hardware),
    }
    warnings = [finding.text for finding in check_time_limit(whole, hardware)]
    if hardware.memory_gb and peak > _TIGHT_MEMORY * hardware.memory_gb * GB:
        warnings.append("Little memory is left. Lower batch.max_tokens, batch.per_device or eval.batch_size.")
    return "\n".join(["", *labelled(lines), *(f"Warning: {text}" for text in warnings), "The trial passed."])


def _corrected_estimate(plan: Plan, run: Run, step: float, evaluation: float) -> tuple[float, Duration]:
    """The estimate of the trial's step, and of the whole run. The trial took `step` and `evaluation` seconds.

    The trial's rows are the longest, so the run's estimate is corrected by the error of the trial's.
    """
    state = run.folder.read_state()
    prompts, tests = state["trial"]["prompt_tokens"], state["trial"]["test_tokens"]
    work = replace(plan.work, shares=bool(state["share_prompts"]))
    tried = replace(work, test_rows=len(tests), validation_rows=0, stages={_STAGE: work.stages[_STAGE]})
    expected_step = estimate_duration(run, replace(tried, prompts=prompts), True, False).stages[_STAGE].step
    expected_evaluation = estimate_duration(run, replace(tried, prompts=tests or prompts), True, False).evaluations

    whole = estimate_duration(plan.run, work, backend_of(run).runs_here, has_baseline=True)
    stages = {name: replace(stage, step=stage.step * step / expected_step) for name, stage in whole.stages.items()}
    evaluations = whole.evaluations * evaluation / expected_evaluation if whole.evaluations else 0
    return expected_step, replace(whole, stages=stages, evaluations=evaluations)


def _describe_failure(folder: RunFolder) -> str:
    state = folder.read_state()
    part = state.get("last_phase") or ("starting the job and installing its packages" if state["job"] else CONNECTING)
    log = [f"  {line}" for line in folder.read_log().splitlines()[-_LOG_LINES:]]
    ending = "failed" if state["status"] == "failed" else "stopped"
    return "\n".join(["", f"The end of {folder.log}:", *log, "", f"The trial {ending} while {part}: {state['reason']}"])
