"""Rows with a programming problem and its tests: HumanEval's, MBPP's, asserts, or cases of input and output."""

import ast
import re
import warnings
from pathlib import Path

from grpo_recipes.data.files.row import Cells
from grpo_recipes.data.parsing.cells import has_any
from grpo_recipes.data.parsing.values import BadRow, as_text, first_of, parsed
from grpo_recipes.data.tasks import QUESTIONS, Problem, required_text

COLUMNS = ("tests", "test", "test_list", "asserts", "cases", "test_cases")
PRIORITY = 40
_FUNCTION = "Write the Python code, in a ```python block. Use only the standard library."
_PROGRAM = f"{_FUNCTION} The program reads standard input and prints its answer."
_DEFINED = re.compile(r"^(?:def|class)\s+(\w+)", re.MULTILINE)
_CHECK = re.compile(r"\bassert|\braise\b|\b(?:exit|quit|fail)\(")


def matches(row: Cells) -> bool:
    return has_any(row, *COLUMNS)


def read(row: Cells, folder: Path) -> Problem:
    question = required_text(row, *QUESTIONS)
    column = first_of(row, *COLUMNS)
    items = _items(row[column], column) if column else []
    if not column or not items:
        raise BadRow("has no tests")
    given = first_of(row, "solution", "canonical_solution", "code")
    solution = as_text(row[given], f"`{given}`") if given else None
    answer: dict[str, object] = {"solution": solution}
    if isinstance(items[0], dict):
        answer["cases"] = [_case(item, column) for item in items]
        return Problem(question=question, answer=answer, instruction=_PROGRAM)
    tests = [as_text(item, f"each of `{column}`") for item in items]
    entry = as_text(row["entry_point"], "`entry_point`").strip() if first_of(row, "entry_point") else None
    names = [entry] if entry else _DEFINED.findall(solution or "")
    if entry and "check" in _DEFINED.findall(tests[-1]):
        tests[-1] += f"\ncheck({entry})"
    if entry and entry in _DEFINED.findall(question):
        answer["stub"] = question
    elif not entry and len(tests) > 1 and (column == "test_list" or not _names_a_called_function(question, tests[0])):
        # As MBPP is meant to be used: nothing else tells the function's name.
        question += f"\nIt must pass this test:\n{tests[0]}"
    setup = first_of(row, "test_setup_code", "test_imports")
    if setup:
        tests = [as_text(item, f"`{setup}`") for item in _items(row[setup], setup)] + tests
    _check_tests(tests, "stub" in answer)
    return Problem(question=question, answer=answer | {"tests": tests, "names": names}, instruction=_FUNCTION)


def _items(cell: object, column: str) -> list[object]:
    value = parsed(cell, f"`{column}`") if isinstance(cell, str) and cell.lstrip().startswith("[") else cell
    return value if isinstance(value, list) else [value]


def _case(case: object, column: str) -> dict[str, str]:
    item = case if isinstance(case, dict) else {}
    output = next((key for key in ("output", "stdout", "expected_output") if key in item), None)
    if not output:
        raise BadRow(f"each of `{column}` needs an `input` and an `output`")
    given = item.get("input", item.get("stdin", ""))
    return {"input": as_text(given, "a case's `input`"), "output": as_text(item[output], "a case's `output`")}


def _names_a_called_function(question: str, test: str) -> bool:
    return bool(set(re.findall(r"\b(\w+)\(", test)) & set(re.findall(r"\w+", question)))


def _check_tests(tests: list[str], has_helpers: bool) -> None:
    try:
        with warnings.catch_warnings(action="ignore"):
            for text in tests:
                compile(text, "test", "exec", dont_inherit=True)
            trees = [ast.parse(text) for text in tests]
    except (SyntaxError, ValueError, MemoryError) as error:
        raise BadRow(f"a test is not valid Python ({error})") from None
    nodes = [node for tree in trees for node in ast.walk(tree)]
    if any(isinstance(node, ast.Import | ast.ImportFrom) and "pytest" in ast.unparse(node) for node in nodes):
        raise BadRow(
            "its tests are not run, since they import pytest, which the sandbox lacks. Use asserts or unittest"
        )
    used = {node.id for node in nodes if isinstance(node, ast.Name)}
    for node in (node for tree in trees for node in tree.body if isinstance(node, ast.FunctionDef)):
        if node.name not in used and len(node.args.args) > len(node.args.defaults) and _CHECK.search(ast.unparse(node)):
            raise BadRow(f"its tests never call {node.name}, which needs arguments. Call it, or give an `entry_point`")
    if not has_helpers and not any(_CHECK.search(ast.unparse(tree)) for tree in trees):
        raise BadRow("it runs no check, so every solution would pass. Write asserts")
