"""Reads a tool-calling row in whichever format it has, and leaves out the examples that cannot be trained on."""

from collections.abc import Iterator
from dataclasses import replace

from grpo_recipes.core.example import Dropped, Example
from grpo_recipes.data.discovery import columns_of, first_match, formats_with
from grpo_recipes.data.files.row import Cells
from grpo_recipes.data.gold_calls import schema_fault
from grpo_recipes.data.parsing.cells import ANSWERS, REQUESTS, SHARED, cell_of, has_any
from grpo_recipes.data.parsing.messages import read_demonstration
from grpo_recipes.data.parsing.values import BadRow, check_storable

KNOWN_COLUMNS = frozenset([*SHARED, *columns_of(formats_with("examples"))])


def read_calls(
    row_id: str, row: Cells, single_call: bool = False, no_call_turns: bool = False
) -> Iterator[Example | Dropped]:
    row_format = first_match(formats_with("examples"), dict(row))
    if not row_format:
        raise BadRow(
            f"lacks {_lacking(row)}; its columns are "
            f"{', '.join(list(row)[:12]) or 'none'}. With dataset=file, map them, as in dataset.columns.query=NAME"
        )
    example = None
    for example in row_format.examples(row_id, row, no_call_turns):
        if isinstance(example, Dropped):
            yield example
            continue
        if example.id == row_id and cell_of(row, "demonstration"):
            example = replace(example, demonstration=read_demonstration(row["demonstration"]))
            check_storable([example.demonstration])
        if single_call and len(example.answer) != 1:
            yield Dropped(example.id, "not exactly one call (dataset.single_call)")
        else:
            yield _unless_faulty(example)
    if not example:
        yield Dropped(row_id, "no tools, or no reply" if no_call_turns else "no call (dataset.no_call_turns)")


def _lacking(row: Cells) -> str:
    if has_any(row, *REQUESTS):
        return "answers"
    if has_any(row, *ANSWERS):
        return "query"
    return "query and answers, or messages"


def _unless_faulty(example: Example) -> Example | Dropped:
    unknown = {call["name"] for call in example.answer} - {tool["name"] for tool in example.tools}
    # Without tools, the messages themselves must say what can be called.
    if unknown and not example.tools:
        unknown = {name for name in unknown if not any(name in message["content"] for message in example.messages)}
    if unknown:
        return Dropped(example.id, "answer calls an unlisted tool", f"{min(unknown)!r} is not in `tools`")
    for call in example.answer:
        fault = schema_fault(call, example.tools)
        if fault:
            return Dropped(example.id, "answer breaks its tool's schema", fault)
    return example
