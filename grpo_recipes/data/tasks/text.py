"""Rows with a question and a short answer, and no instruction."""

import re
from decimal import Decimal
from pathlib import Path

from grpo_recipes.data.files.row import Cells, id_text
from grpo_recipes.data.parsing.cells import cell_of
from grpo_recipes.data.parsing.values import BadRow
from grpo_recipes.data.tasks import QUESTIONS, Problem, required_text
from grpo_recipes.rewards.final_answer import is_text

_EXPONENT = re.compile(r"-?\d(\.\d+)?[eE][+-]\d{1,2}")


def only_value(cell: object) -> object:
    """Benchmarks keep even a single answer in a list."""
    return cell[0] if isinstance(cell, list) and len(cell) == 1 else cell


def read(row: Cells, folder: Path) -> Problem:
    cell = only_value(cell_of(row, "answer", "solution"))
    if not is_text(cell):
        raise BadRow("needs an `answer` that is text or a number")
    question = required_text(row, *QUESTIONS)
    answer = id_text(cell).strip()
    if _EXPONENT.fullmatch(answer):
        answer = f"{Decimal(answer):f}"  # As spreadsheets write long numbers.
    return Problem(question=question, answer=answer)
