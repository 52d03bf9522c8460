"""A comparison as text that fits a terminal."""

import shutil
import textwrap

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
    header, *rows = [
        [redact(visible(cell)).replace("\n", " ") for cell in row] for row in comparison.table(names_first=True)
    ]
    lines, notes = _aligned([header, *rows]), []
    if max(map(len, lines)) > width:
        records = [dict(zip(header, row, strict=True)) for row in rows]
        figures = [name for name in header if name in _SHORT]
        numbered = [[str(number), *(record[name] for name in figures)] for number, record in enumerate(records, 1)]
        lines = [*_aligned([["#", *map(_SHORT.__getitem__, figures)], *numbered]), ""]
        for number, (candidate, record) in enumerate(zip(comparison.candidates, records, strict=True), 1):
            seeds = f"; by seed {record['by seed']}" if record.get("by seed") else ""
            details = [record.get("name"), candidate.written_settings]
            rest = "".join(f": {text}" for text in details if text and text != candidate.label)
            notes.append(f"{number}: {candidate.label} ({record['runs']}{seeds}){rest}")
    notes += ["", comparison.conclusion(), *(f"Warning: {warning}" for warning in comparison.warnings)]
    wrapped = [textwrap.fill(redact(visible(n)), width, subsequent_indent="   ", break_on_hyphens=False) for n in notes]
    return "\n".join([*lines, *wrapped])


def _aligned(rows: list[list[str]]) -> list[str]:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]
