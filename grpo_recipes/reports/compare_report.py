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
    try:
        write_csv(page.with_suffix(".csv"), comparison.table())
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
