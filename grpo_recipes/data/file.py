"""`dataset=file`: a person's own rows, in any format that is known or through a mapping of columns."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Literal

from pydantic import Field

from grpo_recipes.core.errors import InputError, suggestion
from grpo_recipes.core.example import Dropped, Example, Item
from grpo_recipes.core.messages import ToolSchema
from grpo_recipes.data import bfcl
from grpo_recipes.data.files.row import Cells, column_name
from grpo_recipes.data.files.source import Source
from grpo_recipes.data.formats.conversations import TOOL_COLUMNS
from grpo_recipes.data.formats.detect import KNOWN_COLUMNS, any_format, map_rows
from grpo_recipes.data.formats.tools import read_tools
from grpo_recipes.data.formats.values import BadRow, is_blank
from grpo_recipes.data.tasks.reader import TASK_COLUMNS, Task, TaskReader

Role = Literal[
    "id",
    "system",
    "query",
    "question",
    "prompt",
    "messages",
    "tools",
    "answers",
    "target_tool_name",
    "target_arguments",
    "answer",
    "sql",
    "database",
    "ddl",
    "tests",
    "solution",
    "schema",
    "text",
    "fields",
]
# A mapped column replaces every column that could play its part.
_RIVALS = (
    {"id", "uuid"},
    {"query", "question", "prompt", "problem", "messages", "conversations", "conversation", "chat"},
    {"answers", "answer", "target_tool_name"},
    set(TOOL_COLUMNS),
)


def load(
    path: str | None = None,
    config: str | None = None,
    split: str | None = None,
    max_rows: Annotated[int, Field(ge=1)] | None = None,
    encoding: str | None = None,
    columns: dict[Role, str] | None = None,
    tools: str | None = None,
    single_call: bool = False,
    no_call_turns: bool = False,
    task: Task = "auto",
    instruction: str | None = None,
    fields: list[str] | None = None,
    hub_id: str | None = None,
    hub_split: str | None = None,
) -> Iterator[Item]:
    if path and bfcl.is_bfcl(Path(path).expanduser()):
        return bfcl.load(path=path)
    mapping = {str(role): column_name(name) for role, name in (columns or {}).items()}
    replaced = {name for rivals in _RIVALS if rivals & mapping.keys() for name in rivals}
    if task == "sql" or mapping.keys() & {"database", "ddl"}:
        replaced -= {"query"}  # There it is the gold query, and no rival of the question.
    shared_tools = _tools_file(tools) if tools else None
    seen: set[str] = set()
    location, field_columns = Path(path or ".").expanduser(), fields and [column_name(name) for name in fields]
    tasks = TaskReader(task, location if location.is_dir() else location.parent, instruction, field_columns)

    def mapper(row_id: str, values: Cells) -> Iterator[Example | Dropped]:
        if shared_tools and all(is_blank(values.get(name)) for name in TOOL_COLUMNS):
            values = values | {"tools": shared_tools}
        if (found := tasks.task_of(values)) != "tool_call":
            return iter([tasks.example(found, row_id, values)])
        return any_format(row_id, values, no_call_turns)

    def renamed(values: Cells) -> Cells:
        seen.update(values)
        kept = {name: cell for name, cell in values.items() if name not in replaced and name not in mapping.values()}
        return kept | {role: values.get(name) for role, name in mapping.items()}

    def items() -> Iterator[Item]:
        known = KNOWN_COLUMNS | TASK_COLUMNS | {*mapping.values(), *(field_columns or ())}
        source = Source(path, known, hub_id, config, split or (None if path else hub_split), max_rows, encoding)
        yield from map_rows(source, mapper, single_call, renamed if mapping else None)
        yield from tasks.warnings()
        for role, name in mapping.items():
            if seen and name not in seen:
                raise InputError(f"dataset.columns.{role}={name}: no such column. {suggestion(name, seen)}")

    return items()


def _tools_file(path: str) -> list[ToolSchema]:
    try:
        content = json.loads(Path(path).expanduser().read_bytes())
        return read_tools(content.get("tools", content) if isinstance(content, dict) else content)
    except (OSError, ValueError, RecursionError, BadRow) as error:
        raise InputError(f"dataset.tools={path}: must be a JSON file with a list of tools ({error}).") from None
