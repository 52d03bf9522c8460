"""Reads run folders as plain files, so that these tests depend on no internal name."""

import csv
import json
import os
from pathlib import Path

import pytest

ARCHIVES = sorted(Path(__file__).parent.glob("*.tar.xz"))
EXACT = bool(os.environ.get("GRPO_RECIPES_TEST_EXACT"))
# Another kind of CPU rounds differently. These allow it, and notice 1% more learning rate.
METRIC_TOLERANCE = {"rel": 0, "abs": 0} if EXACT else {"rel": 1e-3, "abs": 1e-5}
WEIGHT_TOLERANCE = 0 if EXACT else 1e-4


def work_offline(cache, function, *arguments):
    """The Hub's client reads its variables when it is imported, and for a forked worker that is too early."""
    from huggingface_hub import constants

    constants.HF_HUB_CACHE, constants.HF_HUB_OFFLINE = cache, True
    function(*arguments)


def command(name):
    """The command with which the release made runs/NAME."""
    return read_json("commands.json")[name]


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
    for line, stored in zip(*(read_lines(Path(run, "metrics.jsonl")) for run in (actual, expected)), strict=True):
        # What a step costs may change, and what it learns may not.
        learning = {key: value for key, value in stored.items() if not key.endswith(("_time", "computed_tokens"))}
        assert as_released(line, learning) == pytest.approx(learning, **METRIC_TOLERANCE)


def weight_difference(actual, expected):
    """The length of the difference, as a share of the length of all weights."""
    import torch
    from safetensors.torch import load_file

    (file,) = Path(expected, "model").glob("*.safetensors")
    today, stored = load_file(Path(actual, "model", file.name)), load_file(file)
    assert today.keys() == stored.keys()
    today, stored = (torch.cat([weights[name].flatten() for name in stored]) for weights in (today, stored))
    return float((today - stored).norm() / stored.norm())


def assert_same_evaluation(actual, expected):
    assert_keeps(read_lines(Path(actual, "eval_samples.jsonl")), read_lines(Path(expected, "eval_samples.jsonl")))
    today, stored = (read_json(Path(run, "eval.json")) for run in (actual, expected))
    assert today["n"] == stored["n"]
    for part in ("before", "after", "gain"):
        assert as_released(today[part], stored[part]) == pytest.approx(stored[part])


def assert_same_run(actual, expected):
    assert read_json(Path(actual, "run.json"))["status"] == "finished"
    for split in ("train", "test"):
        assert_keeps(*(read_lines(Path(run, f"data/{split}.jsonl")) for run in (actual, expected)))
    assert_same_metrics(actual, expected)
    assert weight_difference(actual, expected) <= WEIGHT_TOLERANCE
    assert_same_evaluation(actual, expected)
