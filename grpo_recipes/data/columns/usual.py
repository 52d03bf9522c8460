"""Brings a row's parts into the usual columns, from other names for them and from the formats that rewrite."""

from grpo_recipes.data.columns.tracked import TrackedCells
from grpo_recipes.data.discovery import columns_of, formats_with
from grpo_recipes.data.parsing.cells import ANSWERS, CONVERSATIONS, REQUESTS, TOOLS, ends_with_reply, has_any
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
FORMAT_COLUMNS = frozenset(columns_of(formats_with("rewrite")))


def in_usual_columns(row: TrackedCells, may_reword: bool) -> TrackedCells:
    """What a person has mapped stays as it is."""
    mapped = set(row.sources)
    row = _renamed(row)
    for row_format in formats_with("rewrite"):
        is_allowed = may_reword or not getattr(row_format, "REWORDS", False)
        if is_allowed and row_format.matches(dict(row)):
            row.read.clear()
            cells = {name: cell for name, cell in row_format.rewrite(row).items() if name not in mapped}
            row = row.moved(row.read - mapped, cells)
    row.read.clear()
    return row


def _renamed(row: TrackedCells) -> TrackedCells:
    request = first_of(row, *REQUESTS)
    if request and "prompt" not in row and is_message_list(dict.get(row, request)):
        row = row.moved([request], {"prompt": row[request]})
    if OTHER_NAMES.isdisjoint(row):
        return row
    for usual, (present, names) in _OTHER_NAMES.items():
        name = first_of(row, *names)
        if name and not has_any(row, *present) and _fits(usual, row):
            row = row.moved([name], {usual: row[name]})
    return row


def _fits(usual: str, row: TrackedCells) -> bool:
    if usual == "answer":
        return not ends_with_reply(row)  # Such a conversation has its own gold turns.
    return usual != "target_arguments" or "target_tool_name" in row
