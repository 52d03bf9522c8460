"""Carries the failure of a tool's run, which a trace records as a step of its own, into the model's messages."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any

from grpo_recipes.core.messages import FunctionCall
from grpo_recipes.data.files.row import Cells, Row
from grpo_recipes.data.parsing.messages import calls_made, read_messages
from grpo_recipes.data.parsing.values import BadRow, unpacked

NO_CALL_TO_A_MODEL = "a step of a trace that is no call to a model"
_COLUMN = "failed_calls"


@dataclass(frozen=True)
class Step:
    """A `failed_call` has the `error`, and the call's `id`, or else its `name` and `arguments`."""

    trace: object
    started: object
    calls_a_model: bool
    failed_call: Cells | None = None


def with_failed_calls(rows: Iterable[Row], step_of: Callable[[Cells], Step | None]) -> Iterator[Row]:
    """Each step gets a column with its trace's failures. The steps come last, since a trace may be scattered."""
    steps: list[tuple[Row, Step]] = []
    for row in rows:
        try:
            step = step_of(row.values)
        except (BadRow, RecursionError):
            step = None  # It is reported when the row is read.
        if step and step.trace:
            steps.append((row, step))
        else:
            yield row
    failures: dict[str, list[Cells]] = defaultdict(list)
    for _, step in sorted(steps, key=lambda pair: str(pair[1].started)):
        earlier = failures[str(step.trace)]
        if step.failed_call:
            earlier.append(dict(step.failed_call))
        elif step.calls_a_model:
            for failure in earlier:
                failure["answered"] = True
    for row, step in steps:
        failed = failures[str(step.trace)]
        yield row.with_cells({_COLUMN: failed}) if failed else row


def with_errors_marked(cells: Cells, row: Cells) -> Cells:
    """Marks the results of the row's failed calls. Where the agent stopped at a failure, the error is the result."""
    given: Any = row.get(_COLUMN)
    if not given:
        return cells
    failures = list(given)
    messages: list[object] = []
    awaited: list[tuple[object, Cells]] = []
    raw: Any = cells["messages"]
    for item in raw:
        read = read_messages([item], "the messages")
        failed_ids = [call_id for call_id, _ in awaited]
        if any(part["role"] == "tool" and part.get("call_ids", [None])[0] in failed_ids for part in read):
            item = item | {"is_error": True}
        for turn in read:
            if turn["role"] == "assistant":
                awaited = _take_failures(failures, calls_made(turn), turn["call_ids"])
        messages.append(item)
    for call_id, failure in awaited:
        if not failure.get("answered"):
            error = str(failure.get("error") or "Error")
            messages.append({"role": "tool", "tool_call_id": call_id, "content": error, "is_error": True})
    return cells | {"messages": messages}


def _take_failures(failures: list[Cells], calls: list[FunctionCall], ids: list[object]) -> list[tuple[object, Cells]]:
    """Each failure counts once, since the same call may succeed when it is tried again."""
    taken = []
    for call, call_id in zip(calls, ids or [None] * len(calls), strict=True):
        failure = next((failure for failure in failures if _is_of(failure, call, call_id)), None)
        if failure:
            failures.remove(failure)
            taken.append((call_id, failure))
    return taken


def _is_of(failure: Cells, call: FunctionCall, call_id: object) -> bool:
    if failure.get("id") and call_id:
        return failure["id"] == call_id
    arguments = unpacked(failure.get("arguments"))
    return failure.get("name") == call["name"] and (not isinstance(arguments, dict) or arguments == call["arguments"])
