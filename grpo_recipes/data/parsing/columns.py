"""The columns that several formats share, and how each is read."""

from grpo_recipes.core.messages import FunctionCall, ToolSchema
from grpo_recipes.data.files.row import Cells
from grpo_recipes.data.parsing.tools import read_tools
from grpo_recipes.data.parsing.values import BadRow, as_call, as_text, first_of, is_blank, parsed_list

REQUESTS = ("prompt", "query", "question")
ANSWERS = ("answers", "answer", "target_tool_name")
CONVERSATIONS = ("messages", "conversations", "conversation", "chat")
TOOLS = ("tools", "available_tools", "functions")
_OTHERS = ("id", "uuid", "system", "target_arguments", "function", "demonstration")
SHARED = (*_OTHERS, *REQUESTS, *ANSWERS, *CONVERSATIONS, *TOOLS)


def has_any(row: Cells, *names: str) -> bool:
    return not row.keys().isdisjoint(names)


def cell_of(row: Cells, *names: str) -> object:
    """The first of these cells that is not blank."""
    return row[name] if (name := first_of(row, *names)) else None


def system_of(row: Cells) -> str:
    return "" if is_blank(row.get("system")) else as_text(row["system"], "`system`")


def tools_of(row: Cells) -> list[ToolSchema]:
    return read_tools(cell_of(row, *TOOLS))


def calls_of(row: Cells) -> list[FunctionCall]:
    if not (column := first_of(row, *ANSWERS)):
        # An empty cell is more often a mistake than a wish for no call.
        raise BadRow("the answer is empty; where no call is right, write [] in `answers`")
    if column == "target_tool_name":
        return [as_call({"name": row[column], "arguments": row.get("target_arguments")}, "the target")]
    return [as_call(call, f"`{column}`") for call in parsed_list(row[column], f"`{column}`")]
