"""A row as `dataset=file` reads it: a conversation in OpenAI's form, with the starting state and our marks."""

from typing import Any

from grpo_recipes.chat.forms import as_functions
from grpo_recipes.core.example import Example
from grpo_recipes.data.files.row import column_name
from grpo_recipes.data.parsing.cells import CONVERSATIONS, REQUESTS
from grpo_recipes.data.synthesized import CHANGES, TASK, TEACHER
from grpo_recipes.evaluation.endpoint_messages import for_server
from grpo_recipes.synthesis.episodes import Solution

_IN_THE_MESSAGES = ("id", "system", "tools", "user_turns", *REQUESTS, *CONVERSATIONS)


def conversation_row(example: Example, solution: Solution, teacher: str, task: str = "") -> dict[str, Any]:
    whole = Example(example.id, [*example.messages, *solution.messages])
    row: dict[str, Any] = {"id": example.id, "messages": for_server(whole)}
    if example.tools:
        row["tools"] = as_functions(example.tools)
    row |= {name: cell for name, cell in example.columns.items() if column_name(name) not in _IN_THE_MESSAGES}
    if solution.changes is not None:
        row[CHANGES] = solution.changes
    row[TEACHER] = teacher
    if task:
        row[TASK] = task
    return row


def demonstration_row(example: Example, solution: Solution, teacher: str) -> dict[str, Any]:
    """The person's own row with the teacher's episode beside it, so that their reward can go on judging it."""
    row: dict[str, Any] = {"id": example.id} | example.columns
    if not any(column_name(name) in (*REQUESTS, "problem", "text") for name in row):
        row["prompt"] = example.messages
    if example.tools and not any(column_name(name) == "tools" for name in row):
        row["tools"] = as_functions(example.tools)
    return row | {"demonstration": solution.messages, TEACHER: teacher}


def request_in(row: dict[str, Any]) -> str:
    """Of a conversation's row."""
    return next(message["content"] for message in row["messages"] if message["role"] == "user")
