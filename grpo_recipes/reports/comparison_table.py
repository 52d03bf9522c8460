"""A comparison as text that fits a terminal."""

import shutil
import textwrap
from collections.abc import Iterator

from grpo_recipes.reports.comparison import Comparison
from grpo_recipes.system.secrets import redact
from grpo_recipes.system.text import visible

# With these headings and a number for each candidate, the figures never need more than 80 columns.
_SHORT = {
    "validation": "valid.",
    "test before": "before",
    "test after": "test after",
    "against the best": "against the best",
    "p": "p",
}


def describe_comparison(comparison: Comparison) -> str:
    width = max(shutil.get_terminal_size().columns, 80)
    table = [[_plain(cell).replace("\n", " ") for cell in row] for row in comparison.table(names_first=True)]
    lines = aligned(table)
    notes = ["", comparison.conclusion(), *(f"Warning: {warning}" for warning in comparison.warnings)]
    if max(map(len, lines)) > width:
        rows = [dict(zip(table[0], row, strict=True)) for row in table[1:]]
        lines = [*aligned(_figures_only(rows)), ""]
        notes = [*_legend(comparison, rows), *notes]
    wrapped = [textwrap.fill(_plain(note), width, subsequent_indent="   ", break_on_hyphens=False) for note in notes]
    return "\n".join([*lines, *wrapped])


def _figures_only(rows: list[dict[str, str]]) -> list[list[str]]:
    columns = [name for name in rows[0] if name in _SHORT]
    numbered = [[str(number), *(row[name] for name in columns)] for number, row in enumerate(rows, 1)]
    return [["#", *(_SHORT[name] for name in columns)], *numbered]


def _legend(comparison: Comparison, rows: list[dict[str, str]]) -> Iterator[str]:
    """What each number of the narrow table stands for."""
    for number, (candidate, row) in enumerate(zip(comparison.candidates, rows, strict=True), 1):
        seeds = f"; by seed {row['by seed']}" if row.get("by seed") else ""
        prompted = f"; prompted {row['prompted']}" if row.get("prompted") else ""
        details = [row.get("name"), candidate.written_settings]
        rest = "".join(f": {text}" for text in details if text and text != candidate.label)
        yield f"{number}: {candidate.label} ({row['runs']}{prompted}{seeds}){rest}"


def _plain(text: str) -> str:
    return redact(visible(text))


def aligned(rows: list[list[str]]) -> list[str]:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]
