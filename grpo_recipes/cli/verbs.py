"""What each verb does. Only those that launch or check import torch, and only when they run."""

import sys
from collections.abc import Callable
from dataclasses import replace

from grpo_recipes.cli.all_problems import compose_or_report_all
from grpo_recipes.cli.command import Command, exit_status
from grpo_recipes.cli.data import data
from grpo_recipes.cli.score import score
from grpo_recipes.cli.stored_verbs import evaluate, resume
from grpo_recipes.core.errors import InputError


def train(command: Command) -> int:
    return exit_status(compose_or_report_all(command).launch())


def sweep(command: Command) -> int:
    from grpo_recipes.launch.sweeps.multirun import run_sweep

    return run_sweep(command.overrides, command.config_dir, command.config_name)


def check(command: Command) -> int:
    with_probe, command = _take_switch(command, "probe")
    with_trial, command = _take_switch(command, "trial")
    run = compose_or_report_all(command)
    from grpo_recipes.launch import execute, trial

    plan = execute.check(run, with_probe=with_probe, with_trial=with_trial)
    return 1 if with_trial and not trial.run_trial(plan) else 0


def _take_switch(command: Command, name: str) -> tuple[bool, Command]:
    given, rest = command.take(name)
    text = (given or "false").lower()
    if text not in ("true", "false"):
        raise InputError(f"{name}={text}: write {name}=true or {name}=false.")
    return text == "true", rest


def mirror_image(command: Command) -> int:
    from grpo_recipes.backends.base import backend_of
    from grpo_recipes.backends.sagemaker import images
    from grpo_recipes.backends.sagemaker.launcher import SageMaker

    _, command = command.take("backend")
    launcher = backend_of(replace(command, overrides=["backend=sagemaker", *command.overrides]).compose())
    assert isinstance(launcher, SageMaker)
    copy, made = images.mirror(launcher.image, launcher.region)
    print("Copied." if made else "The copy is up to date.", file=sys.stderr)
    print(copy)
    return 0


VERBS: dict[str, Callable[[Command], int]] = {
    "train": train,
    "check": check,
    "data": data,
    "score": score,
    "eval": evaluate,
    "resume": resume,
    "mirror-image": mirror_image,
}
