"""Brings a row's parts into the usual columns, from other names for them and from the known layouts."""

from grpo_recipes.data import layouts
from grpo_recipes.data.columns.tracked import TrackedCells
from grpo_recipes.data.discovery import columns_in, modules_in
from grpo_recipes.data.parsing.columns import ANSWERS, CONVERSATIONS, REQUESTS, TOOLS, ends_with_reply, has_any
from grpo_recipes.data.parsing.messages import is_message_list
from grpo_recipes.data.parsing.values import ARGUMENT_KEYS, first_of

_GOLD = (
    *("ground_truth", "reference_answer", "expected_answers", "expected_answer", "final_answer", "gold_answer"),
    *("correct_answer", "answer_key", "answerkey", "expected_calls", "tool_calls", "function_calls", "function_call"),
    *("expected_output", "reference", "gold", "target", "expected"),
)
# For each usual column: the columns whose presence makes other names needless, and those names.
_OTHER_NAMES = {
    "messages": (CONVERSATIONS, ("input_messages",)),
    "tools": (TOOLS, ("input_tools", "tool_definitions", "function")),
    "system": (("system",), ("system_prompt", "system_message")),
    "target_tool_name": ((*ANSWERS, *CONVERSATIONS), ("tool_name", "function_name")),
    "answer": (ANSWERS, _GOLD),
    "target_arguments": (("target_arguments",), ("target_args", *(key for key in ARGUMENT_KEYS if key != "input"))),
}
OTHER_NAMES = frozenset(name for _, names in _OTHER_NAMES.values() for name in names)
LAYOUT_COLUMNS = frozenset(columns_in(layouts.__name__))


def in_usual_columns(row: TrackedCells, may_reword: bool) -> TrackedCells:
    """What a person has mapped stays as it is."""
    mapped = set(row.sources)
    if "prompt" not in row and is_message_list(dict.get(row, asked := first_of(row, *REQUESTS) or "")):
        row = row.moved([asked], {"prompt": row[asked]})
    for usual, (present, names) in _OTHER_NAMES.items() if not OTHER_NAMES.isdisjoint(row) else ():
        if (name := first_of(row, *names)) and not has_any(row, *present) and _fits(usual, row):
            row = row.moved([name], {usual: row[name]})
    for layout in modules_in(layouts.__name__).values() if not LAYOUT_COLUMNS.isdisjoint(row) else ():
        is_allowed = may_reword or not getattr(layout, "REWORDS", False)
        if is_allowed and has_any(row, *layout.COLUMNS) and layout.matches(dict(row)):
            row.read.clear()
            cells = {name: cell for name, cell in layout.rewrite(row).items() if name not in mapped}
            row = row.moved(row.read - mapped, cells)
    row.read.clear()
    return row


def _fits(usual: str, row: TrackedCells) -> bool:
    if usual == "answer":
        return not ends_with_reply(row)  # Such a conversation has its own gold turns.
    return usual != "target_arguments" or "target_tool_name" in row
