"""Each module here reads the rows of one task. "A task" in docs/extending.md says what such a module has."""

from typing import Any, NotRequired

from pydantic import ConfigDict, with_config
from typing_extensions import TypedDict

from grpo_recipes.data.files.row import Cells
from grpo_recipes.data.parsing.values import BadRow, as_text, first_of

QUESTIONS = ("question", "prompt", "problem", "query", "text")


@with_config(ConfigDict(extra="forbid"))
class Problem(TypedDict):
    """The instruction and the context go into the system message, so that splits see the question alone."""

    question: str
    answer: object
    instruction: NotRequired[str | None]
    context: NotRequired[str | None]
    warning: NotRequired[str | None]
    tools: NotRequired[list[Any]]
    # The reply that a supervised stage teaches, or a whole episode's messages.
    demonstration: NotRequired[object]


def required_text(row: Cells, *names: str) -> str:
    name = first_of(row, *names)
    if not name:
        raise missing_column(names[0])
    return as_text(row[name], f"`{name}`")


def missing_column(name: str) -> BadRow:
    return BadRow(f"has no `{name}`. If another column holds it, set dataset.columns.{name}=NAME")
