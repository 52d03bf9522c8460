"""A program that prints a workbook's rows as JSON Lines, within a limit on its memory.

calamine allocates the whole rectangle around a sheet's cells, and ends its process when it cannot. This file imports
nothing of the package, so that it starts quickly.
"""

import datetime
import json
import resource
import sys

from python_calamine import CalamineError, CalamineWorkbook, SheetVisibleEnum


def main(file: str, memory: str, wanted: str) -> None:
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    if resource.getrlimit(resource.RLIMIT_AS)[1] == resource.RLIM_INFINITY:
        resource.setrlimit(resource.RLIMIT_AS, (int(memory), int(memory)))
    try:
        with open(file, "rb") as raw, CalamineWorkbook.from_filelike(raw) as book:
            print(json.dumps({"names": book.sheet_names}))
            for sheet in book.sheets_metadata:
                if sheet.name == wanted or (not wanted and sheet.visible == SheetVisibleEnum.Visible):
                    _print_sheet(book, sheet.name)
    except CalamineError as error:
        print(json.dumps({"error": str(error)}))


def _print_sheet(book: CalamineWorkbook, name: str) -> None:
    print(json.dumps({"sheet": name}), flush=True)
    sheet = book.get_sheet_by_name(name)
    if not sheet.height:
        return
    for number, cells in enumerate(sheet.iter_rows(), start=1):
        if cells.count("") < len(cells):
            while cells[-1] == "":
                cells.pop()
            print(json.dumps({"row": number, "cells": [_text(cell) for cell in cells]}))


def _text(cell: object) -> str:
    if isinstance(cell, datetime.datetime) and cell.time() == datetime.time():
        return cell.date().isoformat()
    if isinstance(cell, float):
        # Excel keeps 15 digits, and shows none of a float's noise.
        number = float(f"{cell:.15g}")
        return str(int(number) if number.is_integer() else number)
    return str(cell)


if __name__ == "__main__":
    main(*sys.argv[1:])
