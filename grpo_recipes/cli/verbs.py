"""What each verb does. Only those that launch or check import torch, and only when they run."""

import json
import sys
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from grpo_recipes.cli.all_problems import compose_or_report_all
from grpo_recipes.cli.command import Command, exit_status
from grpo_recipes.cli.stored_verbs import evaluate, resume
from grpo_recipes.config.compose import shipped_models
from grpo_recipes.core.errors import InputError
from grpo_recipes.core.example import Collection, example_json
from grpo_recipes.core.noise import captured_noise
from grpo_recipes.data.augment import derive_rows
from grpo_recipes.data.files.row import id_text
from grpo_recipes.data.files.source import Source
from grpo_recipes.run.chat_style import settle_style
from grpo_recipes.run.models import find_model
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

    plan = execute.check(run, with_probe=switches["probe"])
    return 1 if switches["trial"] and not trial.run_trial(plan) else 0


def data(command: Command) -> int:
    split, command = command.take("split")
    if split not in (None, *_SPLITS):
        raise InputError(
            f"split={split}: write one of {', '.join(_SPLITS)}. For a split of the source, set dataset.split."
        )
    run = command.compose()
    collection = run.load_examples()
    _print_counts(collection)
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
        print(json.dumps(example_json(example)))
    return 0


def score(command: Command) -> int:
    path, command = command.take("completions")
    if not path:
        raise InputError("score needs completions=FILE: JSON Lines with `id` and `completion`.")
    run, completions = _with_known_syntax(command.compose()), _read_completions(path)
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


def _with_known_syntax(run: Run) -> Run:
    """Only a model that we do not ship is looked up, and scoring goes on without one that cannot be."""
    if run.reward.call_syntax != "auto" or (run.model.id in shipped_models() and not run.model.chat_template):
        return run
    try:
        with captured_noise():
            return settle_style(run, find_model(run.model.id, run.model.revision).load_tokenizer(run))
    except InputError as error:
        if run.model.chat_template:
            raise
        print(
            f"warning: {error}\nCalls are read in the syntax `hermes`. Set reward.call_syntax for another.",
            file=sys.stderr,
        )
        return run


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
