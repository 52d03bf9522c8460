"""Reads run folders as plain files, so that these tests do not depend on how the package reads them."""

import csv
import json
import math
import os
from pathlib import Path

import pytest

from grpo_recipes.system.secrets import flatten

EXACT = bool(os.environ.get("GRPO_RECIPES_TEST_EXACT"))
# Another kind of CPU rounds differently. These allow it, and notice 1% more learning rate.
METRIC_TOLERANCE = {"rel": 0, "abs": 0} if EXACT else {"rel": 1e-3, "abs": 1e-5}
COSTS = ("_time", "computed_tokens", "episodes/seconds")
WEIGHT_TOLERANCE = 0 if EXACT else 1e-4


def work_offline(cache, function, *arguments):
    """The Hub's client reads its variables when it is imported, and for a forked worker that is too early."""
    from huggingface_hub import constants

    constants.HF_HUB_CACHE, constants.HF_HUB_OFFLINE = cache, True
    function(*arguments)


def command(name):
    """The command with which the release made runs/NAME."""
    return read_json("commands.json")[name]


def upgraded(text):
    """With the changelog's step for those who want the release's quickstart."""
    return text.replace("experiment=quickstart", "experiment=builtin_cpu")


def read_json(path):
    return json.loads(Path(path).read_text(encoding="utf-8"))


def read_lines(path):
    return [json.loads(line) for line in Path(path).read_text(encoding="utf-8").splitlines()]


def read_csv(path):
    with Path(path).open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def contents(folder):
    files = [file for file in Path(folder).rglob("*") if file.is_file() and file.name != ".lock"]
    return {str(file.relative_to(folder)): file.read_bytes() for file in files}


def as_released(today, released):
    """Today's value without the keys that have been added since, at any depth."""
    if isinstance(today, dict) and isinstance(released, dict):
        return {key: as_released(today[key], released[key]) for key in released if key in today}
    if isinstance(today, list) and isinstance(released, list) and len(today) == len(released):
        return [as_released(*pair) for pair in zip(today, released, strict=True)]
    return today


def assert_keeps(today, released):
    assert as_released(today, released) == released


def assert_same_metrics(actual, expected):
    for log in [Path(name) for name in ("metrics.jsonl", "sft/metrics.jsonl") if Path(expected, name).exists()]:
        for line, stored in zip(read_lines(actual / log), read_lines(expected / log), strict=True):
            # What a step costs may change, and what it learns may not.
            learning = {key: value for key, value in stored.items() if not key.endswith(COSTS)}
            assert figures(as_released(line, learning)) == pytest.approx(figures(learning), **METRIC_TOLERANCE)


def figures(values):
    """In the form that `approx` takes: flat, and with a number for null."""
    return {key: -math.inf if value is None else value for key, value in flatten(values).items()}


def weight_difference(actual, expected):
    """The length of the difference, as a share of the length of all weights."""
    import torch
    from safetensors.torch import load_file

    (file,) = Path(expected, "model").glob("*.safetensors")
    today, stored = load_file(Path(actual, "model", file.name)), load_file(file)
    assert today.keys() == stored.keys()
    today, stored = (torch.cat([weights[name].flatten() for name in stored]) for weights in (today, stored))
    return float((today - stored).norm() / stored.norm())


def without_seconds(value):
    if isinstance(value, dict):
        return {key: without_seconds(item) for key, item in value.items() if key != "seconds"}
    return list(map(without_seconds, value)) if isinstance(value, list) else value


def assert_same_evaluation(actual, expected):
    assert_keeps(*(without_seconds(read_lines(Path(run, "eval_samples.jsonl"))) for run in (actual, expected)))
    today, stored = (read_json(Path(run, "eval.json")) for run in (actual, expected))
    assert today["n"] == stored["n"]
    for part in ("before", "after", "gain"):
        assert figures(as_released(today[part], stored[part])) == pytest.approx(figures(stored[part]))


def assert_same_run(actual, expected):
    assert read_json(Path(actual, "run.json"))["status"] == "finished"
    for split in ("train", "test"):
        assert_keeps(*(read_lines(Path(run, f"data/{split}.jsonl")) for run in (actual, expected)))
    assert_same_metrics(actual, expected)
    assert weight_difference(actual, expected) <= WEIGHT_TOLERANCE
    assert_same_evaluation(actual, expected)
