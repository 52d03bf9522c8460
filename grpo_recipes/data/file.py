"""`dataset=file`: a user's own rows, in any format that is known or through a mapping of columns."""

import json
from collections.abc import Iterable, Iterator
from pathlib import Path
from types import ModuleType
from typing import Annotated, Literal

from pydantic import AfterValidator, Field

from grpo_recipes.core.errors import InputError, refuse, suggestion
from grpo_recipes.core.example import Dropped, Example, Item, Placement
from grpo_recipes.core.messages import ToolSchema
from grpo_recipes.core.paths import LocalPath, ModuleName
from grpo_recipes.data import bfcl, tasks
from grpo_recipes.data.discovery import columns_in, modules_in, recognises
from grpo_recipes.data.files.row import Cells, column_name, id_text
from grpo_recipes.data.files.source import Source
from grpo_recipes.data.parsing.columns import ANSWERS, CONVERSATIONS, REQUESTS, TOOLS, cell_of
from grpo_recipes.data.parsing.tools import read_tools
from grpo_recipes.data.parsing.values import BadRow, first_of
from grpo_recipes.data.rows import map_rows
from grpo_recipes.data.task_reader import SHIPPED, TaskReader, detect_task, find_task
from grpo_recipes.data.tool_calls import KNOWN_COLUMNS, read_calls

# A mapped column replaces every column that could play its part.
_SYNONYMS = ({"id", "uuid"}, {*REQUESTS, "problem", *CONVERSATIONS}, set(ANSWERS), set(TOOLS))
# No column has this name, since their names have no spaces.
_GROUP = "split group"


def _existing_task(name: str) -> str:
    find_task(name)
    return name


Task = Annotated[Literal[SHIPPED] | ModuleName, AfterValidator(_existing_task)]  # type: ignore[valid-type]


def load(
    path: LocalPath | None = None,
    config: str | None = None,
    split: str | None = None,
    max_rows: Annotated[int, Field(ge=1)] | None = None,
    encoding: str | None = None,
    columns: dict[str, str] | None = None,
    tools: LocalPath | None = None,
    single_call: bool = False,
    no_call_turns: bool = False,
    task: Task = "auto",
    instruction: str | None = None,
    fields: list[str] | None = None,
    hub_id: str | None = None,
    hub_split: str | None = None,
    split_column: str | None = None,
) -> Iterator[Item]:
    location = Path(path or ".").expanduser()
    if path and bfcl.is_bfcl(location):
        yield from bfcl.load(path=path)
        return
    named_task, fields = find_task("extraction" if fields else task), [column_name(name) for name in fields or ()]
    mapping = {role: column_name(name) for role, name in (columns or {}).items()}
    roles = {*KNOWN_COLUMNS, *tasks.QUESTIONS, *columns_in(tasks.__name__), *getattr(named_task, "COLUMNS", ())}
    refuse(f"dataset.columns.{r}: no format or task reads it. {suggestion(r, roles)}" for r in mapping.keys() - roles)
    replaced, seen = _replaced_columns(mapping, named_task), set[str]()
    shared_tools = _tools_file(tools) if tools else None
    reader = TaskReader(location if location.is_dir() else location.parent, instruction)

    group_column, placements = split_column and column_name(split_column), list[Placement]()

    def renamed(row: Cells) -> Cells:
        seen.update(row)
        kept = {name: cell for name, cell in row.items() if name not in replaced}
        group = {_GROUP: row.get(group_column)} if group_column else {}
        return kept | {role: row.get(name) for role, name in mapping.items()} | group

    def placed(row_id: str, row: Cells) -> Iterator[Example | Dropped]:
        for item in mapper(row_id, row):
            placements.append(
                Placement(item.id, group=id_text(row[_GROUP]).strip().casefold() if first_of(row, _GROUP) else None)
            )
            yield item

    def mapper(row_id: str, row: Cells) -> Iterable[Example | Dropped]:
        if shared_tools and not first_of(row, *TOOLS):
            row = row | {"tools": shared_tools}
        if missing := [name for name in fields if name not in row]:
            raise BadRow(f"lacks the column {missing[0]} of dataset.fields")
        if fields:
            row = row | {"fields": {name: cell_of(row, name) for name in fields}}
        if row_task := named_task or (task == "auto" and detect_task(row)):
            return [reader.example(row_task, row_id, row)]
        return read_calls(row_id, row, single_call, no_call_turns)

    split = split or (None if path else hub_split)
    source = Source(
        path,
        {*roles, *mapping.values(), *fields, *filter(None, [group_column])},
        hub_id,
        config,
        split,
        max_rows,
        encoding,
    )
    yield from map_rows(source, placed if group_column else mapper, renamed if mapping or group_column else None)
    yield from placements
    yield from reader.warnings()
    for setting, name in {
        "split_column": group_column,
        **{f"columns.{r}": name for r, name in mapping.items()},
    }.items():
        if name and seen and name not in seen:
            raise InputError(f"dataset.{setting}={name}: no such column. {suggestion(name, seen)}")


def _replaced_columns(mapping: dict[str, str], named_task: ModuleType | None) -> set[str]:
    """A task's own columns are no synonyms of the question: `query` may be its gold answer."""
    implied = [task for task in modules_in(tasks.__name__).values() if recognises(task, dict.fromkeys(mapping))]
    own = {name for task in (named_task, *implied) for name in getattr(task, "COLUMNS", ())}
    return {name for names in _SYNONYMS if names & mapping.keys() for name in names - own} | set(mapping.values())


def _tools_file(path: str) -> list[ToolSchema]:
    try:
        content = json.loads(Path(path).expanduser().read_bytes())
        return read_tools(content.get("tools", content) if isinstance(content, dict) else content)
    except (OSError, ValueError, RecursionError, BadRow) as error:
        raise InputError(f"dataset.tools={path}: must be a JSON file with a list of tools ({error}).") from None
