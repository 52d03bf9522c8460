"""Rows with a math problem, and its answer or a worked solution."""

import re
from pathlib import Path

from grpo_recipes.data.files.row import Cells
from grpo_recipes.data.parsing.cells import cell_of
from grpo_recipes.data.parsing.values import BadRow, first_of
from grpo_recipes.data.tasks import Problem, text
from grpo_recipes.rewards.final_answer import is_text
from grpo_recipes.rewards.final_answer.marks import marked_answers

COLUMNS = ("solution",)
PRIORITY = 10
_INSTRUCTION = "Solve the problem step by step, and end with the final answer in \\boxed{}."
# As in GSM8K.
_CALCULATOR_NOTE = re.compile(r"<<[^<>\n]{1,200}=[^<>\n]{1,50}>>")
_DOLLARS = re.compile(r"\A\$([^$]+)\$\Z")
_CALLS = re.compile(r"\s*(\[\s*[{\]]|\{|<tool_call)")


def matches(row: Cells) -> bool:
    answer = text.only_value(row.get("answer", row.get("solution")))
    return is_text(answer) and not _CALLS.match(str(answer))


def read(row: Cells, folder: Path) -> Problem:
    problem = text.read(row, folder)
    # A worked solution marks its own final answer, as GSM8K's and MATH's do.
    marked = marked_answers(str(problem["answer"]))
    if not marked and not first_of(row, "answer"):
        raise BadRow("has no `answer`, and its `solution` marks none with \\boxed{} or ####")
    answer = marked[-1].text if marked else _DOLLARS.sub(r"\1", str(problem["answer"]))
    working = text.only_value(cell_of(row, "solution"))
    if not working and marked:
        working = problem["answer"]
    demonstration = _boxed(working, answer) if working and isinstance(working, str) else None
    return problem | {"answer": answer, "instruction": _INSTRUCTION, "demonstration": demonstration}


def _boxed(working: str, answer: str) -> str | None:
    """The worked solution in the form that the instruction asks for. One that ends elsewhere teaches nothing."""
    working = _CALCULATOR_NOTE.sub("", working).strip()
    marked = marked_answers(working)
    if not marked:
        return f"{working}\n\\boxed{{{answer}}}" if working != answer else None
    last = marked[-1]
    boxed = f"{working[: last.start]}\\boxed{{{answer}}}{working[last.end :]}"
    return boxed if last.text == answer else None
