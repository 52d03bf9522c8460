"""Divides the test rows into parts, so that a gain in one cannot hide a loss in another."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path

from grpo_recipes.core.conversation import is_conversation, logged_writes
from grpo_recipes.core.example import Example
from grpo_recipes.rewards.tool_call.expected import expected_calls
from grpo_recipes.run.run import Run
from grpo_recipes.store.folder import RunFolder

_BFCL_ID = re.compile(r"((?:live_)?(?:simple(?:_python)?|multiple|parallel(?:_multiple)?|irrelevance))_\d[\d-]*")
_BFCL_MULTI_TURN = re.compile(r"(multi_turn_[a-z_]+)_\d+")


def divide(run: Run, examples: Sequence[Example], trained: set[str]) -> dict[tuple[str, str], list[int]]:
    """The rows of each part, under its kind and its name. A kind that sets no rows apart is left out."""
    mixed = (run.eval.dataset or run.dataset).options.get("parts")
    parts = defaultdict(list)
    for number, example in enumerate(examples):
        for label in _labels(example, mixed if isinstance(mixed, dict) else {}, trained):
            parts[label].append(number)
    telling = {by for (by, _), members in parts.items() if len(members) < len(examples)}
    return {label: parts[label] for label in sorted(parts) if label[0] in telling}


def trained_tools(folder: RunFolder) -> set[str]:
    """The tools that the answers of the training rows call, in this run and in those that its model came from."""
    folders = [folder, *(RunFolder(Path(path)) for path in folder.read_state()["model"]["earlier_runs"])]
    rows = (row.example for each in folders for row in each.read_split("train"))
    return {expected.call.name for example in rows for expected in expected_calls(example) or ()}


def _labels(example: Example, mixed: dict[str, object], trained: set[str]) -> Iterator[tuple[str, str]]:
    dataset = example.id.partition("/")[0]
    if dataset in mixed:
        yield "dataset", dataset
    own_id = example.id.rpartition("/")[2]
    category = _BFCL_MULTI_TURN.fullmatch(own_id)
    if category:
        yield "category", category[1]
    for column in ("environment", "category"):
        if isinstance(example.columns.get(column), str):
            yield column, example.columns[column]
    if is_conversation(example.answer):
        written = {call["name"] for call in logged_writes(example.answer)}
        yield "writes", "some" if written else "none"
        yield from (("tool", name) for name in written)
    calls = expected_calls(example)
    if calls is None:
        return
    category = _BFCL_ID.fullmatch(own_id)
    if category:
        yield "category", category[1]
    yield "calls", ("none", "one", "several")[min(len(calls), 2)]
    names = {expected.call.name for expected in calls}
    if names and trained:
        yield "tools", "seen" if names <= trained else "unseen"
    for name in names:
        yield "tool", name
