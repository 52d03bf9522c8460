"""A comparison's page, with its table beside it as CSV."""

import csv
import os
import re
from pathlib import Path
from urllib.parse import quote

from grpo_recipes.core.errors import InputError
from grpo_recipes.reports.charts import COLOURS, pooled_charts
from grpo_recipes.reports.comparison import FIGURES, Comparison
from grpo_recipes.reports.output import write_csv, write_page
from grpo_recipes.system.disk import full_disk_reason

# Every release has written these. They stand near the beginning of the page and the table.
_HEADING = re.compile(r'<p class="muted">Comparison of \d+ runs</p>')
_RUNS = re.compile(r"\d+ (submitted|running|finished|stopped|failed)\b")
_READ_CHARACTERS = 1 << 20


def write_comparison(comparison: Comparison, page: Path) -> Path:
    page = page.absolute()
    table = page.with_suffix(".csv")
    for file, is_ours in ((page, _is_our_page), (table, _is_our_table)):
        if file.exists() and not (file.is_file() and is_ours(file)):
            raise InputError(f"{file} would be overwritten, and is no comparison. Name another with out=FILE.html.")
    try:
        write_csv(table, comparison.table())
        write_page(
            page,
            "compare.html",
            comparison=comparison,
            colours=COLOURS,
            charts=pooled_charts({candidate.label: candidate.records for candidate in comparison.candidates}),
            link=lambda record: "./" + quote(os.path.relpath(record.folder.report, page.parent)),
        )
    except OSError as error:
        reason = full_disk_reason(error) or f"{page} cannot be written ({error.strerror})."
        raise InputError(f"{reason} Another place can be named with out=FILE.html.") from error
    return page


def _is_our_page(file: Path) -> bool:
    return bool(_HEADING.search(_beginning(file)))


def _is_our_table(file: Path) -> bool:
    try:
        row = next(csv.DictReader(_beginning(file).splitlines(keepends=True)), {})
    except csv.Error:
        return False
    names = list(row)
    if not _RUNS.match(row.get("runs") or ""):
        return False
    # A column of the person's own after ours would be lost.
    return set(names[names.index("runs") :]) <= set(FIGURES)


def _beginning(file: Path) -> str:
    with file.open(encoding="utf-8", errors="replace", newline="") as text:
        return text.read(_READ_CHARACTERS)
