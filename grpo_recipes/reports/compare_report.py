"""A comparison's page, with its table beside it as CSV."""

import os
from pathlib import Path
from urllib.parse import quote

from grpo_recipes.core.disk import full_disk_reason
from grpo_recipes.core.errors import InputError
from grpo_recipes.reports.charts import COLOURS, pooled_charts
from grpo_recipes.reports.comparison import Comparison
from grpo_recipes.reports.output import write_csv, write_page


def write_comparison(comparison: Comparison, page: Path) -> Path:
    page, candidates = page.absolute(), comparison.candidates
    table = page.with_suffix(".csv")
    # The person named only the page, so a table of that name may be their own. Ours all have this column.
    if table.is_file() and b"runs" not in table.read_bytes().partition(b"\r\n")[0].split(b","):
        raise InputError(f"{table} would be overwritten, and is no comparison. Name another with out=FILE.html.")
    try:
        write_csv(table, comparison.table())
        write_page(
            page,
            "compare.html",
            comparison=comparison,
            colours=COLOURS,
            charts=pooled_charts({candidate.label: candidate.records for candidate in candidates}),
            link=lambda record: "./" + quote(os.path.relpath(record.folder.report, page.parent)),
        )
    except OSError as error:
        reason = full_disk_reason(error) or f"{page} cannot be written ({error.strerror})."
        raise InputError(f"{reason} Another place can be named with out=FILE.html.") from error
    return page
