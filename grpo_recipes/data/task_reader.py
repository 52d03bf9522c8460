"""Finds a row's task, shipped or the user's own, and makes an example of what that task reads."""

import importlib
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from types import ModuleType

from pydantic import TypeAdapter, ValidationError

from grpo_recipes.core.errors import InputError, ServiceError, first_line, suggestion
from grpo_recipes.core.example import Example, Note
from grpo_recipes.core.messages import Message
from grpo_recipes.data import tasks
from grpo_recipes.data.discovery import shipped_tasks
from grpo_recipes.data.files.row import Cells
from grpo_recipes.data.parsing.cells import cell_of, chat_column, system_of
from grpo_recipes.data.parsing.messages import is_message_list, read_demonstration, read_prompt
from grpo_recipes.data.parsing.values import BadRow, Unwanted, check_storable, first_of
from grpo_recipes.data.tasks import QUESTIONS, Problem, missing_column

_PROBLEM = TypeAdapter(Problem)
_REPLY_REMOVED = "The prompt ends with a reply of the assistant's, which the model is not shown"
SHIPPED = ("auto", "tool_call", *shipped_tasks())


def find_task(name: str) -> ModuleType | None:
    """None for `auto` and `tool_call`."""
    if name in SHIPPED:
        return shipped_tasks().get(name)
    try:
        module = importlib.import_module(name)
    except Exception as error:  # Importing runs the user's code.
        raise InputError(
            f"dataset.task={name}: not a known task, and no module that can be imported ({first_line(error)}). "
            f"{suggestion(name, SHIPPED)} A module of your own goes in the working folder or the --config-dir."
        ) from error
    if not callable(getattr(module, "read", None)):
        raise InputError(f"dataset.task={name}: this module is no task, since it has no function read(row, folder).")
    return module


@dataclass
class TaskReader:
    """`folder` is where the rows' own files are looked for. `instruction` replaces each task's own."""

    folder: Path = Path()
    instruction: str | None = None
    _flagged: dict[str, list[str]] = field(default_factory=lambda: defaultdict(list))

    def example(self, task: ModuleType, row_id: str, row: Cells) -> Example:
        # A task of the person's own gets the row as it is.
        is_shipped = task.__name__.startswith(f"{tasks.__name__}.")
        turns, replies = _conversation(row) if is_shipped else ([], [])
        task_row = row | dict.fromkeys(("question", "prompt"), turns[-1]["content"]) if turns else row
        problem = self._read(task, task_row)
        messages = self._prompt(problem, row, turns)
        demonstration = read_demonstration(cell_of(row, "demonstration") or problem.get("demonstration"))
        reply_is_gold = problem["answer"] is None and chat_column(row) != "prompt"
        if reply_is_gold:
            demonstration = demonstration or replies
        check_storable([messages, problem["answer"], demonstration])
        warning = problem.get("warning")
        if warning:
            self._flagged[warning].append(row_id)
        if replies and not reply_is_gold:
            self._flagged[_REPLY_REMOVED].append(row_id)
        return Example(row_id, messages, problem.get("tools", []), problem["answer"], demonstration)

    def _prompt(self, problem: Problem, row: Cells, turns: list[Message]) -> list[Message]:
        """One system message, the earlier turns, and the task's question in place of the last turn."""
        instruction = problem.get("instruction") if self.instruction is None else self.instruction
        own_system = None
        if len(turns) > 1 and turns[0]["role"] == "system":
            own_system = turns[0]["content"]
            turns = turns[1:]
        texts = filter(None, (system_of(row), own_system, instruction, problem.get("context")))
        system = "\n\n".join(dict.fromkeys(texts))
        opening = [Message(role="system", content=system)] if system else []
        role = turns[-1]["role"] if turns else "user"
        return [*opening, *turns[:-1], Message(role=role, content=problem["question"])]

    def warnings(self) -> Iterator[Note]:
        for warning, ids in self._flagged.items():
            yield Note(f"{warning}: {len(ids)} of the rows, such as {', '.join(ids[:3])}.", warns=True)

    def _read(self, task: ModuleType, row: Cells) -> Problem:
        try:
            problem = task.read(row, self.folder)
        except (BadRow, Unwanted, InputError, ServiceError, RecursionError):
            raise
        except Exception as error:  # What a user's code raises for one row costs that row.
            name = str(error).strip("'")
            if isinstance(error, KeyError) and name in getattr(task, "COLUMNS", ()):
                raise missing_column(name) from error
            raise BadRow(f"{task.__name__}.read raised {type(error).__name__}: {first_line(error)}") from error
        try:
            return _PROBLEM.validate_python(problem)
        except ValidationError as error:
            first = error.errors()[0]
            key = first["loc"][0] if first["loc"] else "result"
            fault = first["msg"]
            raise BadRow(
                f"{task.__name__}.read must return a dict with the text `question` and an `answer` ({key}: {fault})"
            ) from None


def _conversation(row: Cells) -> tuple[list[Message], list[Message]]:
    """The turns of a prompt that is a list of messages, and a last reply, which would give the answer away."""
    column = chat_column(row)
    if not (column and is_message_list(dict.get(row, column))) or (column != "prompt" and first_of(row, *QUESTIONS)):
        return [], []
    turns = read_prompt(row[column], f"`{column}`")
    if len(turns) > 1 and turns[-1]["role"] == "assistant":
        return turns[:-1], turns[-1:]
    return turns, []
