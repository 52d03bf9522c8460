"""Rows with a text, and the fields that are to be read from it."""

from pathlib import Path

from grpo_recipes.core.messages import JsonObject
from grpo_recipes.data.files.row import Cells
from grpo_recipes.data.parsing.cells import cell_of
from grpo_recipes.data.parsing.values import BadRow, parsed
from grpo_recipes.data.tasks import QUESTIONS, Problem, required_text

COLUMNS = ("fields",)
PRIORITY = 20
_INSTRUCTION = "Extract these fields from the text, and reply with one JSON object. Use null for one that is missing."


def matches(row: Cells) -> bool:
    return "fields" in row or ("text" in row and str(row.get("answer", row.get("solution"))).lstrip().startswith("{"))


def read(row: Cells, folder: Path) -> Problem:
    fields = parsed(cell_of(row, "fields", "answer"), "`fields`")
    if not (isinstance(fields, dict) and fields):
        raise BadRow("needs `fields` that are an object. If each field has a column, list them in dataset.fields")
    text = required_text(row, "text", *QUESTIONS)
    context = f"Fields: {_names(fields)}"
    return Problem(question=text, answer={"fields": fields}, instruction=_INSTRUCTION, context=context)


def _names(fields: JsonObject) -> str:
    nested = {name: value[0] if isinstance(value, list) and value else value for name, value in fields.items()}
    return ", ".join(f"{name} ({_names(value)})" if isinstance(value, dict) else name for name, value in nested.items())
