"""Writes pages and tables in which people's and models' text stays text, and no secret appears."""

import csv
import functools
import io
from collections.abc import Iterable, Sequence
from pathlib import Path

import jinja2
from markupsafe import Markup

from grpo_recipes.core.secrets import redact
from grpo_recipes.evaluation import wording
from grpo_recipes.reports.charts import WINDOW
from grpo_recipes.reports.plot import as_svg
from grpo_recipes.store.files import write_bytes


def write_page(path: Path, template: str, **values: object) -> None:
    write_bytes(path, _pages().get_template(template).render(values).encode(errors="replace"))


def write_csv(path: Path, rows: Iterable[Sequence[object]]) -> None:
    text = io.StringIO()
    csv.writer(text).writerows([_cell(value) for value in row] for row in rows)
    write_bytes(path, text.getvalue().encode(errors="replace"))


def _cell(value: object) -> object:
    """A spreadsheet would run text that begins with one of these signs."""
    if not isinstance(value, str):
        return value
    text = redact(value)
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) or text.startswith(("\t", "\r")) else text


@functools.cache
def _pages() -> jinja2.Environment:
    pages = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent / "templates"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=lambda value: redact(value) if isinstance(value, str) and not isinstance(value, Markup) else value,
    )
    pages.globals.update(as_svg=as_svg, wording=wording, window=WINDOW)
    return pages
