"""Writes pages and tables in which people's and models' text stays text, and no secret appears.

A page is made to be sent on, so it also masks e-mail addresses, phone numbers and card numbers.
"""

import csv
import functools
import io
from collections.abc import Iterable, Sequence
from pathlib import Path

import jinja2
from jinja2.runtime import Context
from markupsafe import Markup

from grpo_recipes.evaluation import figures, wording
from grpo_recipes.reports.charts import WINDOW
from grpo_recipes.reports.plot import as_svg
from grpo_recipes.store.files import write_bytes
from grpo_recipes.system.personal import Masker
from grpo_recipes.system.secrets import redact_for_others


def write_page(path: Path, template: str, **values: object) -> None:
    masker = Masker()

    def masked(text: str) -> str:
        return masker.mask(redact_for_others(text))

    write_bytes(path, _pages().get_template(template).render(values, masked=masked).encode(errors="replace"))


def write_csv(path: Path, rows: Iterable[Sequence[object]]) -> None:
    text = io.StringIO()
    csv.writer(text).writerows([_cell(value) for value in row] for row in rows)
    write_bytes(path, text.getvalue().encode(errors="replace"))


def _cell(value: object) -> object:
    """A spreadsheet would run text that begins with one of these signs."""
    if not isinstance(value, str):
        return value
    text = redact_for_others(value)
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) or text.startswith(("\t", "\r")) else text


@jinja2.pass_context
def _shown(context: Context, value: object) -> object:
    """Every value of every template passes through here. Markup is what a macro or a chart has already made of one."""
    return value if isinstance(value, Markup) else context["masked"](str(value))


@functools.cache
def _pages() -> jinja2.Environment:
    pages = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent / "templates"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=_shown,
    )
    pages.globals.update(as_svg=as_svg, figures=figures, wording=wording, window=WINDOW)
    return pages
