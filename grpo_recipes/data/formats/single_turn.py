"""A request as text, and its calls: xLAM's rows, and tables with a tool's name and arguments."""

from collections.abc import Iterator

from grpo_recipes.core.example import Example
from grpo_recipes.core.messages import Message
from grpo_recipes.data.files.row import Cells
from grpo_recipes.data.parsing.cells import ANSWERS, CONVERSATIONS, REQUESTS, calls_of, has_any, system_of, tools_of
from grpo_recipes.data.parsing.values import BadRow, as_text, check_storable, first_of

PRIORITY = 40


def matches(row: Cells) -> bool:
    return has_any(row, *ANSWERS) and (has_any(row, *REQUESTS) or bool(first_of(row, *CONVERSATIONS)))


def examples(row_id: str, row: Cells, no_call_turns: bool) -> Iterator[Example]:
    names = REQUESTS if has_any(row, *REQUESTS) else CONVERSATIONS
    column = first_of(row, *names)
    if not column:
        raise BadRow(f"`{next(name for name in REQUESTS if name in row)}` is empty")
    tools = tools_of(row)
    calls = calls_of(row, tools)
    messages = [Message(role="user", content=as_text(row[column], f"`{column}`"))]
    if first_of(row, "system"):
        messages.insert(0, {"role": "system", "content": system_of(row)})
    # A whole prompt may list the tools in its own text.
    if calls and not tools and column in ("query", "question"):
        raise BadRow("lists no tools; add a `tools` column, or name a file of them with dataset.tools")
    check_storable([messages, calls])
    yield Example(row_id, messages, tools, calls)
