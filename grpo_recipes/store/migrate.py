"""Brings what an earlier release stored to today's form. It happens in memory, and leaves the folder as it is."""

from collections.abc import Callable
from typing import Any

from grpo_recipes.store.results import Evaluation, Metrics
from grpo_recipes.store.state import RunState

# How runs behaved before each setting existed. A new setting belongs here if its default changes what a run does.
_BEFORE_THE_SETTING: dict[str, dict[str, Any]] = {
    "dataset": {"split_by": "first_request"},
    "prompt": {"plain_schemas": False, "keep_empty_thinking": False},
    "reward": {"strict": False, "marked_answers": False, "credit_wrong_calls": True},
    "batch": {"draw": "epochs"},
    "eval": {"max_size": 256, "keep_best_stage": False, "earlier": False, "prompted_examples": 0},
    "tools": {"straggler_seconds": None},
}


def settings(stored: dict[str, Any]) -> dict[str, Any]:
    migrated = dict(stored)
    for section, earlier in _BEFORE_THE_SETTING.items():
        migrated[section] = earlier | stored.get(section, {})
    # Only a dataset that the person's own config describes can lack this one.
    if migrated["dataset"].get("_target_") == "grpo_recipes.data.file.load":
        migrated["dataset"].setdefault("no_call_turns", False)
    # A test set is not split, so the default of that time meant nothing in it. It must not look like a change.
    test_set = migrated["eval"].get("dataset")
    if test_set and test_set.get("split_by") == "first_request":
        migrated["eval"]["dataset"] = {key: value for key, value in test_set.items() if key != "split_by"}
    return migrated


def state(stored: RunState) -> RunState:
    """What was not recorded is empty, and so nothing is compared with it."""
    migrated = stored.copy()
    migrated.setdefault("code", {})
    data = migrated["data"] = stored["data"].copy()
    data.setdefault("overlap", None)
    data.setdefault("gold_fingerprint", None)
    data.setdefault("columns_fingerprint", None)
    return migrated


def step(stored: Metrics) -> Metrics:
    """The first release logged no wall_time, and step_time is most of it."""
    if "step_time" in stored and "wall_time" not in stored:
        return stored | {"wall_time": stored["step_time"]}
    return stored


def evaluation(stored: Evaluation, recount: Callable[[], Evaluation | None]) -> Evaluation:
    """The first release took the turns of a conversation as independent, which made its verdicts too sure.

    `recount` gives the figures of the stored answers, or None where their rows are gone.
    """
    if "conversations" in stored:
        return stored
    recounted = recount()
    return stored | recounted if recounted else stored
