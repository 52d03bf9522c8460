"""Reads a tool-calling row in whichever format it has, and leaves out the examples that cannot be trained on."""

from collections.abc import Iterator
from dataclasses import replace

from grpo_recipes.core.example import Dropped, Example, Item
from grpo_recipes.data.discovery import columns_of, first_match, formats_with
from grpo_recipes.data.files.row import Cells
from grpo_recipes.data.gold_calls import call_fault
from grpo_recipes.data.grounding import UngroundedArguments
from grpo_recipes.data.parsing.cells import ANSWERS, REQUESTS, SHARED, cell_of, has_any
from grpo_recipes.data.parsing.messages import read_demonstration
from grpo_recipes.data.parsing.values import BadRow, check_storable
from grpo_recipes.data.repeats import Records
from grpo_recipes.data.transcripts import read_transcript
from grpo_recipes.data.turn_counts import TurnCounts

KNOWN_COLUMNS = frozenset([*SHARED, *columns_of(formats_with("examples"))])


class CallReader:
    """Reads the rows of one dataset. Its `report` must follow them, since that may withdraw an example."""

    def __init__(self, single_call: bool, no_call_turns: bool) -> None:
        self._single_call = single_call
        self._no_call_turns = no_call_turns
        self._records = Records()
        self._turns = TurnCounts()
        self._ungrounded = UngroundedArguments()

    def read(self, row_id: str, row: Cells) -> Iterator[Example | Dropped]:
        items = read_calls(row_id, row, self._single_call, self._no_call_turns)
        for item in self._turns.count(row_id, row, self._records.without_repeats(row_id, row, items)):
            if isinstance(item, Example):
                self._ungrounded.record(item)
            yield item

    def read_whole(self, row_id: str, row: Cells) -> Example:
        transcript = read_transcript(row_id, row)
        self._records.add_whole(row_id, row)
        return transcript

    def report(self) -> Iterator[Item]:
        yield from self._records.placements()
        yield from self._turns.report(self._records.cut_replies())
        yield from self._ungrounded.report()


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
        elif example.id == row_id:
            yield _unless_faulty(example)
        else:
            yield example  # The turns of a conversation were checked as they were read.
    if not example:
        yield Dropped(row_id, "a row without a turn of the assistant's")


def _lacking(row: Cells) -> str:
    if has_any(row, *REQUESTS):
        return "answers"
    if has_any(row, *ANSWERS):
        return "query"
    return "query and answers, or messages"


def _unless_faulty(example: Example) -> Example | Dropped:
    for call in example.answer:
        fault = call_fault(call, example.tools, example.messages)
        if fault:
            return Dropped(example.id, fault.reason, fault.detail)
    return example
