"""Turns raw rows into examples, telling each row's format by its columns."""

from collections.abc import Callable, Iterator

from grpo_recipes.core.example import Dropped, Example, Item, Note
from grpo_recipes.data.files import row as limits
from grpo_recipes.data.files.row import Cells, Row, id_text
from grpo_recipes.data.files.source import Source
from grpo_recipes.data.formats import conversations, flat
from grpo_recipes.data.formats.values import BadRow, is_blank

KNOWN_COLUMNS = frozenset(
    [
        *("id", "uuid", "system", "target_arguments", "function"),
        *(*flat.REQUEST_COLUMNS, *flat.ANSWER_COLUMNS, *conversations.COLUMNS, *conversations.TOOL_COLUMNS),
    ]
)

Mapper = Callable[[str, Cells], Iterator[Example | Dropped]]


def map_rows(
    source: Source,
    mapper: Mapper,
    single_call: bool = False,
    rename: Callable[[Cells], Cells] | None = None,
) -> Iterator[Item]:
    for number, row in enumerate(source.rows()):
        if rename and not row.error:
            row = Row(row.place, rename(row.values))
        own = next((row.values[key] for key in ("id", "uuid") if not is_blank(row.values.get(key))), number)
        row_id = id_text(own).strip()
        try:
            if row.error:
                raise BadRow(row.error)
            _refuse_large_cells(row)
            for item in mapper(row_id, row.values):
                yield _screened(item, row, single_call) if isinstance(item, Example) else item
        except BadRow as error:
            yield Dropped(row_id, error.reason, f"{row.place}: {error}")
        except RecursionError:
            yield Dropped(row_id, "malformed row", f"{row.place}: nested deeper than {limits.MAX_DEPTH} levels")
    yield from map(Note, source.notes)


def any_format(row_id: str, values: Cells, no_call_turns: bool) -> Iterator[Example | Dropped]:
    has_request, has_answer = (
        not values.keys().isdisjoint(names) for names in (flat.REQUEST_COLUMNS, flat.ANSWER_COLUMNS)
    )
    talk = next((values[name] for name in conversations.COLUMNS if not is_blank(values.get(name))), None)
    if has_answer and (has_request or talk is not None):
        yield flat.flat_example(row_id, values if has_request else values | {"prompt": talk})
    elif talk is not None:
        found = False
        for example in conversations.cut_conversation(row_id, values, no_call_turns):
            found = True
            yield example
        if not found:
            yield Dropped(row_id, "no tools, or no reply" if no_call_turns else "no call (dataset.no_call_turns)")
    else:
        lacks = "answers" if has_request else "query" if has_answer else "query and answers, or messages"
        raise BadRow(
            f"lacks {lacks}; its columns are {', '.join(list(values)[:12]) or 'none'}. "
            "With dataset=file, map them, as in dataset.columns.query=NAME"
        )


def _screened(example: Example, row: Row, single_call: bool) -> Example | Dropped:
    if not isinstance(example.answer, list):
        return example
    if single_call and len(example.answer) != 1:
        return Dropped(example.id, "not exactly one call (dataset.single_call)")
    unknown = {call["name"] for call in example.answer} - {tool["name"] for tool in example.tools}
    # Without tools, the messages themselves must say what can be called.
    if not example.tools:
        unknown = {name for name in unknown if not any(name in message["content"] for message in example.messages)}
    if unknown:
        return Dropped(example.id, "answer calls an unlisted tool", f"{row.place}: {min(unknown)!r} is not in `tools`")
    return example


def _refuse_large_cells(row: Row) -> None:
    """Text files are limited as they are read. This is for Arrow's."""
    if sum(len(cell) for cell in row.values.values() if isinstance(cell, str)) > limits.MAX_ROW_CHARACTERS:
        raise limits.too_large(row.place)
