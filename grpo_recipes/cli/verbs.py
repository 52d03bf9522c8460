"""What each verb does. Only those that launch or check import torch, and only when they run."""

import json
import shutil
import sys
import tempfile
from collections.abc import Callable
from dataclasses import replace
from typing import TextIO

from grpo_recipes.cli.all_problems import compose_or_report_all
from grpo_recipes.cli.command import Command, exit_status
from grpo_recipes.cli.records import reserved_output
from grpo_recipes.cli.score import score
from grpo_recipes.cli.stored_verbs import evaluate, resume
from grpo_recipes.config.schema import Augment
from grpo_recipes.core.errors import InputError
from grpo_recipes.core.example import Collection, example_json
from grpo_recipes.data.augment import derive_rows
from grpo_recipes.data.collecting import sift
from grpo_recipes.run.run import Run

_SPLITS = ("train", "validation", "test")


def train(command: Command) -> int:
    return exit_status(compose_or_report_all(command).launch())


def sweep(command: Command) -> int:
    from grpo_recipes.launch.sweeps.multirun import run_sweep

    return run_sweep(command.overrides, command.config_dir, command.config_name)


def check(command: Command) -> int:
    switches = {}
    for name in ("probe", "trial"):
        text, command = command.take(name)
        if (text := (text or "false").lower()) not in ("true", "false"):
            raise InputError(f"{name}={text}: write {name}=true or {name}=false.")
        switches[name] = text == "true"
    run = compose_or_report_all(command)
    from grpo_recipes.launch import execute, trial

    plan = execute.check(run, with_probe=switches["probe"], with_trial=switches["trial"])
    return 1 if switches["trial"] and not trial.run_trial(plan) else 0


def data(command: Command) -> int:
    with reserved_output() as records:
        return _print_examples(command, records)


def _print_examples(command: Command, records: TextIO) -> int:
    split, command = command.take("split")
    if split not in (None, *_SPLITS):
        raise InputError(
            f"split={split}: write one of {', '.join(_SPLITS)}. For a split of the source, set dataset.split."
        )
    run = command.compose()
    if not split and run.augment == Augment():
        return _print_as_read(run, records)
    collection = run.load_examples()
    _print_counts(len(collection.examples), collection)
    if split:
        from grpo_recipes.launch.plan import prepare_rows

        examples = [row.example for row in prepare_rows(run, collection).splits[split]]
    else:
        derived = list(derive_rows(collection.examples, run.augment, run.dataset.split_seed))
        examples = [*collection.examples, *derived]
        if derived:
            note = "A run derives them from its training rows alone, as `data split=train` shows."
            print(f"derived {len(derived)}, which come last. {note}", file=sys.stderr)
    for example in examples:
        print(json.dumps(example_json(example)), file=records)
    return 0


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


def _print_as_read(run: Run, records: TextIO) -> int:
    """The examples wait in a file and not in memory, since a dataset that is refused at its end must print none."""
    rest, kept = Collection([], []), 0
    with tempfile.TemporaryFile("w+", encoding="utf-8") as waiting:
        for example in sift(run.read_items(run.dataset), rest, run.dataset.target, run.dataset.max_bad_share):
            waiting.write(json.dumps(example_json(example)) + "\n")
            kept += 1
        _print_counts(kept, rest)
        waiting.seek(0)
        shutil.copyfileobj(waiting, records)
    return 0


def _print_counts(kept: int, collection: Collection) -> None:
    lines = [f"kept {kept}", f"dropped {len(collection.dropped)}"]
    lines += [f"  {count} {reason}" for reason, count in collection.dropped_by_reason().most_common()]
    lines += [f"note: {note}" for note in collection.notes]
    lines += [f"warning: {warning}" for warning in collection.warnings]
    details = [row.detail for row in collection.dropped if row.detail]
    lines += details
    print("\n".join(lines), file=sys.stderr)
