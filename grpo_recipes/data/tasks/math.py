"""Rows with a math problem, and its answer or a worked solution."""

import re
from pathlib import Path

from grpo_recipes.data.files.row import Cells
from grpo_recipes.data.parsing.values import BadRow, first_of
from grpo_recipes.data.tasks import Problem, text
from grpo_recipes.rewards.maths import is_text, marked_answers

COLUMNS, PRIORITY = ("solution",), 10
_INSTRUCTION = "Solve the problem step by step, and end with the final answer in \\boxed{}."
_CALLS = re.compile(r"\s*(\[\s*[{\]]|\{|<tool_call)")


def matches(row: Cells) -> bool:
    return is_text(answer := row.get("answer", row.get("solution"))) and not _CALLS.match(str(answer))


def read(row: Cells, folder: Path) -> Problem:
    problem = text.read(row, folder)
    # A worked solution marks its own final answer, as GSM8K's and MATH's do.
    if not (marked := marked_answers(str(problem["answer"]))) and not first_of(row, "answer"):
        raise BadRow("has no `answer`, and its `solution` marks none with \\boxed{} or ####")
    return problem | {"answer": marked[-1].text if marked else problem["answer"], "instruction": _INSTRUCTION}
