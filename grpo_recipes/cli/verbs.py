"""What each verb does. Only those that launch or check import torch, and only when they run."""

import datetime
import json
import sys
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from omegaconf import OmegaConf

from grpo_recipes.cli.all_problems import compose_or_report_all
from grpo_recipes.config.compose import group_options, hydra_errors, hydra_overrides
from grpo_recipes.core.errors import InputError
from grpo_recipes.core.example import Collection
from grpo_recipes.data.files.row import id_text
from grpo_recipes.data.files.source import Source
from grpo_recipes.run.compose import compose_run
from grpo_recipes.run.run import Run
from grpo_recipes.store.folder import Result, RunFolder


@dataclass(frozen=True)
class Command:
    overrides: list[str]
    config_dir: str | None = None
    config_name: str = "config"
    paths: tuple[str, ...] = ()

    def compose(self) -> Run:
        return compose_run(self.overrides, self.config_dir, self.config_name)

    def take(self, key: str) -> tuple[str | None, "Command"]:
        """An override's text, and the command without it."""
        given = [text for text in self.overrides if text.lstrip("+").startswith(f"{key}=")]
        rest = replace(self, overrides=[text for text in self.overrides if text not in given])
        return given[-1].partition("=")[2].strip("'\"") if given else None, rest


def exit_status(result: Result) -> int:
    return {"stopped": 3, "failed": 1}.get(result.status, 0)


def train(command: Command) -> int:
    return exit_status(compose_or_report_all(command).launch())


def sweep(command: Command) -> int:
    from grpo_recipes.launch.sweeps.multirun import run_sweep

    return run_sweep(command.overrides, command.config_dir, command.config_name)


def check(command: Command) -> int:
    probe, command = command.take("probe")
    if (probe := (probe or "false").lower()) not in ("true", "false"):
        raise InputError(f"probe={probe}: write probe=true or probe=false.")
    run = compose_or_report_all(command)
    from grpo_recipes.launch import execute as launch

    launch.check(run, with_probe=probe == "true")
    return 0


def data(command: Command) -> int:
    collection = command.compose().load_examples()
    _print_counts(collection)
    for example in collection.examples:
        print(json.dumps(vars(example)))
    return 0


def score(command: Command) -> int:
    path, command = command.take("completions")
    if not path:
        raise InputError("score needs completions=FILE: JSON Lines with `id` and `completion`.")
    run, completions = command.compose(), _read_completions(path)
    collection, scorer = run.load_examples(), run.build_scorer()
    examples = {example.id: example for example in collection.examples}
    dropped = {row.id: f"the row was dropped: {row.reason}" for row in collection.dropped}
    known = [(row_id, completion) for row_id, completion in completions if row_id in examples]
    results = iter(scorer.score_all([text for _, text in known], [examples[row_id] for row_id, _ in known]))
    for row_id, _ in completions:
        line: dict[str, Any] = {"id": row_id, "correct": None, "reward": None, "rewards": {}}
        if row_id in examples:
            result = next(results)
            line.update(correct=bool(result.verdict.correct), reward=result.total, rewards=result.terms)
        else:
            line["error"] = dropped.get(row_id, "unknown id: the dataset has no such row")
        print(json.dumps(line))
    return 0


def evaluate(command: Command) -> int:
    output_dir, rest = command.take("output_dir")
    if command.paths:
        run = _stored_run(RunFolder(Path(command.paths[0]).expanduser().absolute()), command)
    elif output_dir and _holds_training(folder := RunFolder(Path(output_dir).expanduser().absolute())):
        run = _stored_run(folder, rest, keep_groups=True)
    else:
        run = command.compose()
    from grpo_recipes.launch import execute as launch

    return exit_status(launch.launch(run, "eval"))


def mirror_image(command: Command) -> int:
    from grpo_recipes.backends.sagemaker import images
    from grpo_recipes.backends.sagemaker.launcher import SageMaker

    _, command = command.take("backend")
    launcher = replace(command, overrides=["backend=sagemaker", *command.overrides]).compose().build_launcher()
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
    "mirror-image": mirror_image,
}


def _holds_training(folder: RunFolder) -> bool:
    return folder.state.exists() and folder.read_state()["task"] == "train"


def _stored_run(folder: RunFolder, command: Command, keep_groups: bool = False) -> Run:
    """A run's own settings, so its own held-out rows, pointed at its result. The command's settings go on top."""
    if not _holds_training(folder):
        raise InputError(f"{folder.path} is not a training run's folder. For any other model, use eval model.id=NAME.")
    hydra_overrides(command.overrides, command.config_dir)
    groups = [text for text in command.overrides if text.partition("=")[0].lstrip("+") in group_options()]
    backend, _ = command.take("backend")
    if (
        others := [text for text in groups if not text.lstrip("+").startswith(("backend=", "tools="))]
    ) and not keep_groups:
        raise InputError(
            f"{others[0]}: a run brings its own groups. To choose others, use eval model.id={folder.path}."
        )
    settings = Run.from_folder(folder).to_settings()
    # A remote run is evaluated here, unless the command asks for a job.
    if backend or folder.read_state()["job"]:
        settings["backend"] = (
            replace(command, overrides=[f"backend={backend or 'local'}"]).compose().to_settings()["backend"]
        )
    if tools := command.take("tools")[0]:
        settings["tools"]["use"] = (
            replace(command, overrides=[f"tools={tools}"]).compose().to_settings()["tools"]["use"]
        )
    if test_set := [text for text in command.overrides if text.lstrip("+").startswith("eval.dataset=")]:
        settings["eval"]["dataset"] = replace(command, overrides=test_set).compose().to_settings()["eval"]["dataset"]
        groups += test_set
    settings["output_dir"] = str(folder.path / "evals" / f"{datetime.datetime.now():%Y-%m-%d_%H-%M-%S}")
    with hydra_errors():
        given = OmegaConf.from_dotlist([text.lstrip("+") for text in command.overrides if text not in groups])
        merged: Any = OmegaConf.to_container(OmegaConf.merge(settings, given))
    merged["model"] |= {"id": str(folder.path), "revision": None}
    merged["origin"]["overrides"] = [str(folder.path), *command.take("output_dir")[1].overrides]
    return Run.from_settings(merged)


def _read_completions(path: str) -> list[tuple[str, str]]:
    completions = []
    for row in Source(path, ("id", "completion"), setting="completions").rows():
        row_id, completion = row.values.get("id"), row.values.get("completion")
        if row.error or not isinstance(row_id, str | int | float) or not isinstance(completion, str):
            raise InputError(f"completions: {row.place}: {row.error or 'needs an `id`, and a `completion` as text'}.")
        completions.append((id_text(row_id), completion))
    return completions


def _print_counts(collection: Collection) -> None:
    lines = [f"kept {len(collection.examples)}", f"dropped {len(collection.dropped)}"]
    lines += [f"  {count} {reason}" for reason, count in collection.dropped_by_reason().most_common()]
    lines += [f"note: {note}" for note in collection.notes]
    lines += [f"warning: {warning}" for warning in collection.warnings]
    details = [row.detail for row in collection.dropped if row.detail]
    lines += details
    print("\n".join(lines), file=sys.stderr)
