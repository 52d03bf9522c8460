"""Divides the training rows into parts, such as their tools, whose success is followed during training."""

from collections import Counter
from collections.abc import Sequence

from grpo_recipes.config.schema import Settings
from grpo_recipes.core.example import Example
from grpo_recipes.rewards.tool_call.expected import expected_calls

OTHER = "other"


def parts_of(rows: Sequence[Example], settings: Settings) -> list[str]:
    """The name of each row's part: its dataset, environment, category and tool, as far as those set rows apart."""
    kinds = [
        _datasets(rows, settings),
        [_column(row, "environment") for row in rows],
        [_column(row, "category") for row in rows],
        _rarest_tools(rows),
    ]
    telling = [labels for labels in kinds if len(set(labels)) > 1]
    if not telling:
        return [OTHER] * len(rows)
    return [", ".join(filter(None, labels)) or OTHER for labels in zip(*telling, strict=True)]


def _datasets(rows: Sequence[Example], settings: Settings) -> list[str]:
    is_mix = "parts" in settings.dataset.options
    return [row.id.partition("/")[0] if is_mix else "" for row in rows]


def _column(row: Example, name: str) -> str:
    value = row.columns.get(name)
    return str(value).strip() if isinstance(value, str | int) else ""


def _rarest_tools(rows: Sequence[Example]) -> list[str]:
    """A row with several calls counts for the tool that has the fewest rows."""
    answers = [expected_calls(row) for row in rows]
    called = [sorted({expected.call.name for expected in calls or ()}) for calls in answers]
    counts = Counter(name for names in called for name in names)
    tools = []
    for calls, names in zip(answers, called, strict=True):
        if calls is None:
            tools.append("")
        else:
            tools.append(min(names, key=counts.__getitem__, default="no call"))
    return tools
