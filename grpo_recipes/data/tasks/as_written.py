"""Rows whose prompt is used as it is, with no instruction. Any answer is optional, and is the reward's own business."""

from pathlib import Path

from grpo_recipes.data.files.row import Cells
from grpo_recipes.data.parsing.cells import cell_of, tools_of
from grpo_recipes.data.tasks import QUESTIONS, Problem, required_text


def read(row: Cells, folder: Path) -> Problem:
    answer = cell_of(row, "answer", "answers", "solution")
    return Problem(question=required_text(row, "prompt", *QUESTIONS), answer=answer, tools=[*tools_of(row)])
