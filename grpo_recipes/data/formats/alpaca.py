"""Alpaca's columns: an `instruction`, an `input`, or both, and perhaps earlier turns as pairs in `history`."""

from grpo_recipes.data.files.row import Cells
from grpo_recipes.data.parsing.cells import CONVERSATIONS, cell_of, has_any
from grpo_recipes.data.parsing.values import BadRow, as_text, first_of, parsed_list
from grpo_recipes.data.tasks import QUESTIONS

COLUMNS = ("instruction", "input")
PRIORITY = 40


def matches(row: Cells) -> bool:
    if not has_any(row, *COLUMNS):
        return False
    # A column `text` is often the whole row, formatted.
    questions = [name for name in QUESTIONS if name != "text" or "output" not in row]
    return not has_any(row, *CONVERSATIONS, *questions)


def rewrite(row: Cells) -> Cells:
    request = "\n\n".join(as_text(row[name], f"`{name}`") for name in COLUMNS if first_of(row, name))
    if not first_of(row, "history") or cell_of(row, "history") in ([], "[]"):
        return {"question": request}
    turns = []
    for pair in parsed_list(row["history"], "`history`"):
        if not (isinstance(pair, list) and len(pair) == 2):
            raise BadRow("`history` must be a list of pairs, each a request and its reply")
        turns += [{"role": "user", "content": pair[0]}, {"role": "assistant", "content": pair[1]}]
    return {"prompt": [*turns, {"role": "user", "content": request}]}
