"""`dataset=file`: a user's own rows, in any format that is known or through a mapping of columns."""

import json
from collections.abc import Collection, Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from types import ModuleType
from typing import Annotated, Literal

from pydantic import AfterValidator, Field

from grpo_recipes.core.errors import NO_ROWS_YET, InputError, refuse, suggestion
from grpo_recipes.core.example import Dropped, Example, Item, Placement
from grpo_recipes.core.messages import ToolSchema
from grpo_recipes.core.paths import LocalPath, ModuleName
from grpo_recipes.core.reward_needs import RewardNeeds
from grpo_recipes.data import bfcl, tasks
from grpo_recipes.data.columns.context import with_context
from grpo_recipes.data.columns.mapping import SPLIT_GROUP, ColumnMapping
from grpo_recipes.data.columns.tracked import TrackedCells
from grpo_recipes.data.columns.usage import ColumnUsage
from grpo_recipes.data.columns.usual import FORMAT_COLUMNS, OTHER_NAMES, in_usual_columns
from grpo_recipes.data.columns.where import RowFilter
from grpo_recipes.data.demonstrations import is_marked
from grpo_recipes.data.discovery import columns_of, recognises, shipped_tasks
from grpo_recipes.data.files.row import column_name, id_text
from grpo_recipes.data.files.source import Source
from grpo_recipes.data.parsing.cells import ANSWERS, CONVERSATIONS, REQUESTS, TOOLS, cell_of, looks_like_calls
from grpo_recipes.data.parsing.script import with_script
from grpo_recipes.data.parsing.tools import read_tools
from grpo_recipes.data.parsing.values import BadRow, first_of
from grpo_recipes.data.rows import map_rows
from grpo_recipes.data.stored import Transcripts, is_stored, stored_example
from grpo_recipes.data.synthesized import with_marks
from grpo_recipes.data.task_choice import detect_task
from grpo_recipes.data.task_reader import SHIPPED, TaskReader, find_task
from grpo_recipes.data.tool_calls import KNOWN_COLUMNS, CallReader
from grpo_recipes.data.transcripts import TRANSCRIPT, is_transcript

# A mapped column replaces every column that could play its part.
_SYNONYMS = ({"id", "uuid"}, {*REQUESTS, "problem", *CONVERSATIONS}, set(ANSWERS), set(TOOLS))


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
    columns: dict[str, str | list[str]] | None = None,
    tools: LocalPath | None = None,
    single_call: bool = False,
    no_call_turns: bool = True,
    task: Task = "auto",
    instruction: str | None = None,
    fields: list[str] | None = None,
    hub_id: str | None = None,
    hub_split: str | None = None,
    split_column: str | None = None,
    ignore_columns: list[str] | None = None,
    sheet: str | None = None,
    where: str | None = None,
    rewards: RewardNeeds | None = None,
) -> Iterator[Item]:
    if not (path or hub_id):
        raise InputError(f"dataset.path is not set. Name a file, a folder or a Hub dataset. {NO_ROWS_YET}")
    location = Path(path or ".").expanduser()
    if path and bfcl.is_bfcl(location):
        yield from bfcl.load(path=path)
        return
    named_task = find_task("extraction" if fields else task)
    fields = [column_name(name) for name in fields or ()]
    columns = columns or {}
    needs = rewards or RewardNeeds()
    ignored = {column_name(name) for name in ignore_columns or ()}
    roles = {*KNOWN_COLUMNS, *tasks.QUESTIONS, *columns_of([*shipped_tasks().values(), named_task])}
    roles |= {"context", "options", "user_turns", "checked_only"}
    refuse(f"dataset.columns.{r}: no format or task reads it. {suggestion(r, roles)}" for r in columns.keys() - roles)
    replaced = _replaced_columns(columns, named_task)
    mapping = ColumnMapping(columns, replaced)
    groups = ColumnMapping({SPLIT_GROUP: split_column} if split_column else {}, ())
    shared_tools = tools_file(tools) if tools else None
    reader = TaskReader(location if location.is_dir() else location.parent, instruction)
    transcripts = Transcripts(reader.folder, as_episodes=needs.episodes)
    calls = CallReader(single_call, no_call_turns)
    # A task of the person's own, or a list of fields, decides by itself what a column means.
    interprets = task in SHIPPED and not fields
    usage = ColumnUsage(
        needs, refuses=interprets, set_aside=ignored | replaced, where=RowFilter(where) if where else None
    )

    def arranged(row: TrackedCells) -> TrackedCells:
        group = groups.apply(row) if split_column else None
        if ignored:
            row = row.moved(ignored, {})
        row = mapping.apply(row)
        if interprets and transcripts.matches(row):
            row = row.moved(list(row), transcripts.cells(row))
        if interprets and not is_stored(row):
            row = in_usual_columns(row, may_reword=not needs.foreign)
        if group:
            row[SPLIT_GROUP] = group[SPLIT_GROUP]
            row.sources[SPLIT_GROUP] = group.sources[SPLIT_GROUP]
        return row

    def examples(row_id: str, row: TrackedCells) -> Iterable[Example | Dropped]:
        if interprets and is_stored(row):
            return [stored_example(row)]
        if shared_tools and not first_of(row, *TOOLS):
            row = row | {"tools": shared_tools}
        missing = [name for name in fields if name not in row]
        if missing:
            raise BadRow(f"lacks the column {missing[0]} of dataset.fields")
        if fields:
            row = row | {"fields": {name: cell_of(row, name) for name in fields}}
        # In an episode, the tools that a row lists do not make it one of gold calls.
        has_live_tools = needs.episodes and not looks_like_calls(cell_of(dict(row), *ANSWERS))
        rest = row.without(TOOLS) if has_live_tools else row
        row_task = named_task
        if not row_task and task == "auto":
            row_task = detect_task(dict(rest), needs)
        if not row_task and needs.conversations and is_transcript(row):
            return [calls.read_whole(row_id, row)]
        if not row_task:
            return calls.read(row_id, row)
        example = reader.example(row_task, row_id, row if named_task else rest)
        return [with_script(example, row, has_live_tools)]

    def mapper(row_id: str, row: TrackedCells) -> Iterator[Item]:
        group = id_text(row[SPLIT_GROUP]).strip().casefold() if first_of(row, SPLIT_GROUP) else None
        takes_context = "context" in columns or (interprets and not (needs.foreign and "prompt" in row))
        checked_only = is_marked(row)
        for item in examples(row_id, row):
            if checked_only and isinstance(item, Example):
                item = replace(item, checked_only=True)
            if takes_context and isinstance(item, Example) and item.id == row_id and item.answer != TRANSCRIPT:
                item = with_context(item, row)
            if isinstance(item, Example):
                item = with_marks(item, row)
            yield item
            if split_column:
                yield Placement(item.id, group=group)

    known = {*roles, *OTHER_NAMES, *FORMAT_COLUMNS, *mapping.names, *groups.names, *fields}
    if not path:
        split = split or hub_split
    source = Source(path, known, hub_id, config, split, max_rows, encoding, sheet=sheet)
    # A mapping of the conversation has paths into the row as the file has it.
    unfolds = interprets and columns.keys().isdisjoint((*REQUESTS, *CONVERSATIONS))
    yield from map_rows(source, mapper, usage, arranged, unfolds)
    yield from reader.warnings()
    refuse([*groups.problems(), *mapping.problems()])
    yield from calls.report()
    yield from usage.report()


def _replaced_columns(mapping: Collection[str], named_task: ModuleType | None) -> set[str]:
    """A task's own columns are no synonyms of the question: `query` may be its gold answer."""
    implied = [task for task in shipped_tasks().values() if recognises(task, dict.fromkeys(mapping))]
    own = columns_of([named_task, *implied])
    return {name for names in _SYNONYMS if names.intersection(mapping) for name in names - own}


def tools_file(path: str) -> list[ToolSchema]:
    try:
        content = json.loads(Path(path).expanduser().read_bytes())
        return read_tools(content.get("tools", content) if isinstance(content, dict) else content)
    except (OSError, ValueError, RecursionError, BadRow) as error:
        raise InputError(f"dataset.tools={path}: must be a JSON file with a list of tools ({error}).") from None
