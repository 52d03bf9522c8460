"""A served model beside the one that it is compared with: accuracy, tokens, latency and cost."""

from grpo_recipes.evaluation.figures import accuracy, measure
from grpo_recipes.store.results import Evaluation, Usage
from grpo_recipes.system.text import dollars

_UNKNOWN = "unknown"
_LINES = {
    "replies": ("Replies in a conversation", ".1f"),
    "input_tokens": ("Input tokens in a conversation", ",.0f"),
    "output_tokens": ("Output tokens in a conversation", ",.0f"),
    "reply_seconds_p50": ("Seconds for a reply, median", ".2f"),
    "reply_seconds_p95": ("Seconds for a reply, p95", ".2f"),
    "seconds": ("Seconds of replies in a conversation", ".2f"),
}


def side_by_side(evaluation: Evaluation) -> list[list[str]]:
    """The header, and then a line for each figure that any model has. Only a server's evaluation has the table."""
    served = evaluation.get("served")
    if not served or "usage" not in served:
        return []
    columns = [_column(served["model"], accuracy(evaluation["after"]), served["usage"])]
    if evaluation["before"]:
        name = served["baseline"] or "in the run"
        columns.append(_column(name, accuracy(evaluation["before"]), served.get("baseline_usage")))
    labels = ["", measure(evaluation["after"]).capitalize(), *(label for label, _ in _LINES.values())]
    labels.append("Cost of 1,000 conversations")
    return [list(line) for line in zip(labels, *columns, strict=True) if set(line[1:]) != {_UNKNOWN}]


def _column(name: str, score: str, usage: Usage | None) -> list[str]:
    figures: dict[str, object] = dict(usage or {})
    cells = [format(figures[key], form) if key in figures else _UNKNOWN for key, (_, form) in _LINES.items()]
    return [name, score, *cells, _cost(usage)]


def _cost(usage: Usage | None) -> str:
    if not usage or "dollars_per_1000" not in usage:
        return _UNKNOWN
    amount = usage["dollars_per_1000"]
    return f"${amount:.4f}" if 0 < amount < 0.1 else dollars(amount)
