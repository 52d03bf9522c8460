"""Makes examples of the rows of the tasks other than tool calling, telling the task by a row's columns."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from grpo_recipes.core.example import Example, Note
from grpo_recipes.core.messages import Message
from grpo_recipes.data.formats import conversations
from grpo_recipes.data.formats.values import BadRow, as_text, check_storable, is_blank
from grpo_recipes.data.tasks import code, sql, structured, text
from grpo_recipes.data.tasks.parts import Parts

Task = Literal["auto", "tool_call", "sql", "code", "schema", "math", "extraction", "text"]
_SIGNS: dict[Task, tuple[str, ...]] = {
    "sql": sql.COLUMNS,
    "code": code.COLUMNS,
    "schema": structured.SCHEMA_COLUMNS,
    "extraction": ("fields",),
}
TASK_COLUMNS = frozenset(["text", "problem", "sql", "solution", *(name for names in _SIGNS.values() for name in names)])
_OF_TOOL_CALLS = ("answers", "target_tool_name", *conversations.COLUMNS, *conversations.TOOL_COLUMNS)


@dataclass
class TaskReader:
    """`folder` is where the rows' own files are looked for. `fields` names the columns that are gold fields."""

    task: Task = "auto"
    folder: Path = Path()
    instruction: str | None = None
    fields: list[str] | None = None
    _flagged: dict[str, list[str]] = field(default_factory=dict)

    def task_of(self, values: dict[str, Any]) -> Task:
        if self.task != "auto" or self.fields:
            return "extraction" if self.fields else self.task
        if not values.keys().isdisjoint(_OF_TOOL_CALLS):
            return "tool_call"
        if sql.ddl_column(values):
            return "sql"
        if task := next((task for task, names in _SIGNS.items() if values.keys() & set(names)), None):
            return task
        answer = values.get("answer", values.get("solution"))
        if "text" in values and str(answer).lstrip().startswith("{"):
            return "extraction"
        plain = type(answer) in (str, int, float) and not re.match(r"\s*(\[\s*[{\]]|\{|<tool_call)", str(answer))
        return "math" if plain else "tool_call"

    def example(self, task: Task, row_id: str, values: dict[str, Any]) -> Example:
        parts = self._parts(task, values)
        own = None if is_blank(values.get("system")) else as_text(values["system"], "`system`")
        texts = (own, parts.instruction if self.instruction is None else self.instruction, parts.context)
        messages = [Message(role="system", content=system)] if (system := "\n\n".join(filter(None, texts))) else []
        messages.append({"role": "user", "content": parts.request})
        check_storable([messages, parts.answer])
        if parts.warning:
            self._flagged.setdefault(parts.warning, []).append(row_id)
        return Example(row_id, messages, [], parts.answer)

    def warnings(self) -> Iterator[Note]:
        for warning, ids in self._flagged.items():
            yield Note(f"{warning}: {len(ids)} of the rows, such as {', '.join(ids[:3])}.", warns=True)

    def _parts(self, task: Task, values: dict[str, Any]) -> Parts:
        match task:
            case "sql":
                return sql.read(values, self.folder)
            case "code":
                return code.read(values)
            case "schema":
                return structured.read_schema(values)
            case "extraction":
                return structured.read_fields(values, self.fields)
            case "math" | "text":
                return text.read(values, is_math=task == "math")
        raise BadRow(f"is not a row of {task}")
