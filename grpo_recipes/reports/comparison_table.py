"""A comparison as a table of text."""

from grpo_recipes.core.secrets import redact
from grpo_recipes.core.text import visible
from grpo_recipes.reports.comparison import Comparison


def describe_comparison(comparison: Comparison) -> str:
    rows = [[visible(cell).replace("\n", " ") for cell in row] for row in comparison.table()]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]
    warnings = [f"Warning: {warning}" for warning in comparison.warnings]
    return redact(visible("\n".join([*lines, "", comparison.conclusion(), *warnings])))
