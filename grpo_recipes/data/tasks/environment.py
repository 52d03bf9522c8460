"""Rows for an environment, which may set the task and judge it. They need neither a prompt nor an answer."""

from pathlib import Path

from grpo_recipes.data.files.row import Cells
from grpo_recipes.data.parsing.cells import cell_of
from grpo_recipes.data.parsing.values import BadRow, first_of, parsed
from grpo_recipes.data.tasks import QUESTIONS, Problem, required_text

COLUMNS = ("expected_state", "environment")


def read(row: Cells, folder: Path) -> Problem:
    question = required_text(row, "prompt", *QUESTIONS) if first_of(row, *QUESTIONS) else ""
    if not first_of(row, "expected_state"):
        return Problem(question=question, answer=cell_of(row, "answer", "answers", "solution"))
    expected = parsed(row["expected_state"], "`expected_state`")
    if not isinstance(expected, dict | list):
        raise BadRow("`expected_state` must be a JSON object, with the parts of the state that should have changed")
    return Problem(question=question, answer={"expected_state": expected})
