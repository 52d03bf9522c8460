"""The columns that several formats share, and how each is read."""

import re
from collections.abc import Sequence

from grpo_recipes.core.messages import FunctionCall, ToolSchema
from grpo_recipes.core.tool_schema import names_in
from grpo_recipes.data.files.row import Cells
from grpo_recipes.data.parsing.content import read_text
from grpo_recipes.data.parsing.messages import calls_made, is_message_list, message_list, read_prompt, role_of
from grpo_recipes.data.parsing.padding import unpad_calls
from grpo_recipes.data.parsing.text_calls import calls_in_text, may_be_a_call, without_marks
from grpo_recipes.data.parsing.tools import read_tools
from grpo_recipes.data.parsing.values import BadRow, as_call, first_of, parsed_list

REQUESTS = ("prompt", "query", "question")
ANSWERS = ("answers", "answer", "target_tool_name")
CONVERSATIONS = ("messages", "conversations", "conversation", "chat")
TOOLS = ("tools", "available_tools", "functions")
_OTHERS = ("id", "uuid", "system", "target_arguments", "function", "demonstration")
SHARED = (*_OTHERS, *REQUESTS, *ANSWERS, *CONVERSATIONS, *TOOLS)
_CALL_LIKE = re.compile(
    r"""\s*(?:```\w*\s*)?(?:\[\s*\]|\[?\s*\{.*?["'](?:name|function)["'])|.*?<tool_call""", re.DOTALL
)


def has_any(row: Cells, *names: str) -> bool:
    return not row.keys().isdisjoint(names)


def cell_of(row: Cells, *names: str) -> object:
    """The first of these cells that is not blank."""
    name = first_of(row, *names)
    return row[name] if name else None


def system_of(row: Cells) -> str:
    return read_text(row["system"], "`system`") if first_of(row, "system") else ""


def tools_of(row: Cells) -> list[ToolSchema]:
    return read_tools(cell_of(row, *TOOLS))


def chat_column(row: Cells) -> str | None:
    """The column whose messages are the prompt, or the whole conversation."""
    return "prompt" if is_message_list(dict.get(row, "prompt")) else first_of(row, *CONVERSATIONS)


def ends_with_reply(row: Cells) -> bool:
    cell = dict.get(row, chat_column(row) or "")
    return is_message_list(cell) and role_of(message_list(cell, "the messages")[-1]) in ("assistant", "call")


def looks_like_calls(cell: object) -> bool:
    return cell is not None and bool(_CALL_LIKE.match(str(cell)))


def calls_of(row: Cells, tools: Sequence[ToolSchema] = ()) -> list[FunctionCall]:
    column = first_of(row, *ANSWERS)
    if not column:
        # An empty cell is more often a mistake than a wish for no call.
        raise BadRow("the answer is empty; where no call is right, write [] in `answers`")
    cell = row[column]
    calls = [_target(row, tools)] if column == "target_tool_name" else _calls(cell, f"`{column}`", tools)
    unpad_calls(calls, tools, isinstance(cell, str) and column != "target_tool_name")
    return calls


def _target(row: Cells, tools: Sequence[ToolSchema]) -> FunctionCall:
    call = as_call({"name": row["target_tool_name"], "arguments": row.get("target_arguments")}, "the target")
    schema = next((tool["parameters"] for tool in tools if tool["name"] == call["name"]), None) or {}
    needed = names_in(schema.get("required" if "target_arguments" in row else "properties"))
    if needed and not first_of(row, "target_arguments"):
        raise BadRow(
            f"has no arguments for {call['name']!r}. Write them as JSON, or {{}} for none, in `target_arguments`, or "
            "set dataset.columns.target_arguments=NAME"
        )
    return call


def _calls(cell: object, what: str, tools: Sequence[ToolSchema]) -> list[FunctionCall]:
    """The cell may hold the calls, the assistant's messages, or a reply as the model wrote it."""
    try:
        listed = parsed_list(cell, what)
    except BadRow:
        if not isinstance(cell, str):
            raise
        _, calls = calls_in_text(cell, tools)
        if calls:
            return calls
        if not cell.lstrip().startswith("```"):
            raise
        listed = parsed_list(without_marks(cell), what)
    if not is_message_list(listed):
        return [as_call(call, what) for call in listed]
    turn = read_prompt(listed, what, tools)[0]
    if "tool_calls" not in turn and may_be_a_call(turn["content"], tools):
        raise BadRow(f"{what} seems to hold a call, in a syntax that is not known")
    return calls_made(turn)
