"""What each verb does. Only those that launch or check import torch, and only when they run."""

import sys
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from grpo_recipes.api.evaluation import run_evaluation
from grpo_recipes.api.stored_settings import resumed_run
from grpo_recipes.cli.all_problems import compose_or_report_all
from grpo_recipes.cli.chat import chat
from grpo_recipes.cli.command import Command
from grpo_recipes.cli.data import data
from grpo_recipes.cli.json_output import Ending, ending_of
from grpo_recipes.cli.score import score
from grpo_recipes.cli.synthesize import synthesize
from grpo_recipes.core.errors import InputError
from grpo_recipes.store.sweep import runs_in


def train(command: Command) -> Ending:
    return ending_of(compose_or_report_all(command).launch())


def resume(command: Command) -> Ending:
    output_dir, command = command.take("output_dir")
    paths = [*command.paths, output_dir] if output_dir else list(command.paths)
    if len(paths) != 1:
        raise InputError("`resume` needs one run's folder. Write: resume RUN [SETTING=VALUE ...]")
    folder = runs_in(paths[0])[0]
    if folder.path != Path(paths[0]).expanduser().absolute():
        raise InputError(f"{paths[0]} is a sweep. Repeat its command, or name one point, such as {folder.path}.")
    run = resumed_run(folder, command.overrides, command.config_dir)
    from grpo_recipes.launch.execute import launch
    from grpo_recipes.launch.stored import Stored

    return ending_of(launch(run, folder.read_state()["task"], Stored.of(folder, insists=True)))


def evaluate(command: Command) -> Ending:
    path = command.paths[0] if command.paths else None
    return ending_of(run_evaluation(path, command.overrides, command.config_dir, command.config_name))


def sweep(command: Command) -> int:
    from grpo_recipes.launch.sweeps.multirun import run_sweep

    return run_sweep(command.overrides, command.config_dir, command.config_name)


def check(command: Command) -> Ending:
    with_probe, command = _take_switch(command, "probe")
    with_trial, command = _take_switch(command, "trial")
    run = compose_or_report_all(command)
    from grpo_recipes.launch import execute, trial

    plan, figures = execute.check(run, with_probe=with_probe, with_trial=with_trial)
    if not with_trial:
        return Ending(0, figures)
    has_passed = trial.run_trial(plan)
    return Ending(0 if has_passed else 1, figures | {"trial_passed": has_passed})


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


VERBS: dict[str, Callable[[Command], int | Ending]] = {
    "train": train,
    "check": check,
    "data": data,
    "synthesize": synthesize,
    "score": score,
    "eval": evaluate,
    "resume": resume,
    "chat": chat,
    "mirror-image": mirror_image,
}
