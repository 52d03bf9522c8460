"""LangSmith's runs. One of the type `llm` is a call to a model, and the feedback is usually on the trace's root."""

from collections import defaultdict
from collections.abc import Iterable, Iterator

from grpo_recipes.data.files.row import Cells, Row
from grpo_recipes.data.parsing.cells import CONVERSATIONS, REQUESTS, has_any
from grpo_recipes.data.parsing.exchange import NO_RESPONSE, filled, traced_cells
from grpo_recipes.data.parsing.spans import attribute
from grpo_recipes.data.parsing.traces import NO_CALL_TO_A_MODEL, Step, with_errors_marked, with_failed_calls
from grpo_recipes.data.parsing.values import Unwanted, is_blank, unpacked

COLUMNS = ("run_type", "inputs", "outputs")
PRIORITY = 95
_THREADS = ("thread_id", "session_id", "conversation_id")


def rows_in(rows: Iterable[Row]) -> Iterator[Row]:
    return with_failed_calls(_runs(rows), _step)


def matches(row: Cells) -> bool:
    return "run_type" in row and has_any(row, "inputs", "outputs") and not has_any(row, *CONVERSATIONS, *REQUESTS)


def rewrite(row: Cells) -> Cells:
    run = dict(row)
    if row["run_type"] != "llm":
        raise Unwanted(NO_CALL_TO_A_MODEL)
    if not is_blank(run.get("error")):
        raise Unwanted(NO_RESPONSE)
    tools = attribute(run, "extra.invocation_params.tools") or attribute(run, "extra.invocation_params.functions")
    cells = with_errors_marked(traced_cells(row.get("inputs"), row.get("outputs"), {"tools": tools}), row)
    # The run's own `session_id` names its project.
    thread = next(filter(None, (attribute(run, f"extra.metadata.{name}") for name in _THREADS)), None)
    return cells | filled({"conversation_id": thread or run.get("trace_id")})


def _runs(rows: Iterable[Row]) -> Iterator[Row]:
    """Each run gets its trace's feedback as `scores`. The runs come last, since a root may be anywhere in the file."""
    traces: dict[str, list[Row]] = defaultdict(list)
    for row in rows:
        if matches(row.values):
            traces[str(row.values.get("trace_id") or row.place)] += _with_children(row)
        else:
            yield row
    for runs in traces.values():
        root = next((run.values for run in runs if is_blank(run.values.get("parent_run_id"))), {})
        has_calls = any(run.values["run_type"] == "llm" for run in runs)
        for run in runs:
            cells = filled({"scores": _feedback(root) | _feedback(run.values)})
            # An export of the roots alone has each agent's whole conversation as its output.
            if run.values is root and not has_calls and _has_messages(root):
                cells["run_type"] = "llm"
            yield run.with_cells(cells)


def _step(run: Cells) -> Step | None:
    if not matches(run):
        return None
    failed_call = None
    if run["run_type"] == "tool" and not is_blank(run.get("error")):
        failed_call = {
            "id": attribute(run, "extra.tool_call_id"),
            "name": run.get("name"),
            "arguments": attribute(run, "inputs.input") or run.get("inputs"),
            "error": run["error"],
        }
    return Step(run.get("trace_id"), run.get("start_time"), run["run_type"] == "llm", failed_call)


def _with_children(row: Row) -> list[Row]:
    children = row.values.get("child_runs")
    runs = [row]
    for number, child in enumerate(children if isinstance(children, list) else ()):
        run = Row.of(f"{row.place}, run {number}", child)
        if matches(run.values):
            runs += _with_children(run)
    return runs


def _has_messages(run: Cells) -> bool:
    return bool(attribute(run, "outputs.messages") and attribute(run, "inputs.messages"))


def _feedback(run: Cells) -> Cells:
    """Each key's mean score, or else its values."""
    stats = unpacked(run.get("feedback_stats"))
    scores = {}
    for key, figures in stats.items() if isinstance(stats, dict) else ():
        mean = attribute(figures, "avg")
        scores[key] = ", ".join(attribute(figures, "values") or ()) if mean is None else mean
    return scores
