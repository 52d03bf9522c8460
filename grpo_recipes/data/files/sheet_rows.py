"""Reads the sheets of an Excel or OpenDocument workbook, as the tables that they would be when saved as CSV."""

import datetime
from collections.abc import Collection, Iterator
from pathlib import Path

from grpo_recipes.core.errors import InputError, first_line, suggestion
from grpo_recipes.data.files.row import Row, id_text
from grpo_recipes.data.files.table_rows import LINES_ABOVE_HEADER, count_known, names_of, refuse_repeats, table_row

MAGIC = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")
# Excel cuts a longer text without a word.
_FULL_CELL = 32_767


def sheet_rows(file: Path, known: Collection[str], wanted: str | None, notes: list[str]) -> Iterator[Row]:
    """Unless a sheet is `wanted`, it reads the visible ones that have the most known columns."""
    sheets = _sheets(file, wanted)
    headers = {
        name: max(range(min(len(lines), LINES_ABOVE_HEADER)), key=lambda n: count_known(lines[n], known))
        for name, lines in sheets.items()
        if lines
    }
    counts = {name: count_known(sheets[name][above], known) for name, above in headers.items()}
    if not (chosen := [name for name, count in counts.items() if 0 < count == max(counts.values())]):
        raise InputError(
            f"{file} has no sheet with a column that is known. Give it a header, or map its columns, as in "
            "dataset.columns.query=NAME."
        )
    if len(headers) > 1:
        notes.append(
            f"of the sheets {', '.join(headers)} in {file}, these are read: {', '.join(chosen)} (dataset.sheet)"
        )
    for name in chosen:
        titles, above = sheets[name][headers[name]], headers[name] + 1
        refuse_repeats(titles, known, f"{file} sheet {name}")
        for number, cells in enumerate(sheets[name][above:], start=above + 1):
            place = f"{file} sheet {name} row {number}"
            if _FULL_CELL in map(len, cells):
                yield Row(place, {}, f"has a cell that Excel cut off at {_FULL_CELL:,} characters")
            elif "".join(cells).strip() and names_of(cells) != names_of(titles):
                yield table_row(place, titles, cells)


def _sheets(file: Path, wanted: str | None) -> dict[str, list[list[str]]]:
    from python_calamine import CalamineError, CalamineWorkbook, SheetVisibleEnum

    try:
        with file.open("rb") as raw, CalamineWorkbook.from_filelike(raw) as book:
            if wanted and wanted not in book.sheet_names:
                raise InputError(
                    f"dataset.sheet={wanted}: no such sheet in {file}. {suggestion(wanted, book.sheet_names)}"
                )
            visible = [sheet.name for sheet in book.sheets_metadata if sheet.visible == SheetVisibleEnum.Visible]
            return {
                name: [list(map(_text, line)) for line in book.get_sheet_by_name(name).to_python(skip_empty_area=False)]
                for name in ([wanted] if wanted else visible)
            }
    except CalamineError as error:
        raise InputError(
            f"{file} is a zip file, or a workbook that cannot be read ({first_line(error)}). Unpack it, or save it "
            "without a password."
        ) from None


def _text(cell: object) -> str:
    if isinstance(cell, datetime.datetime) and cell.time() == datetime.time():
        return cell.date().isoformat()
    # Excel keeps 15 digits, and shows none of a float's noise.
    return id_text(float(f"{cell:.15g}") if isinstance(cell, float) else cell)
