"""What a row says about its episode: the tools that it gets, and what the user says later."""

from dataclasses import replace

from grpo_recipes.core.example import Example
from grpo_recipes.core.messages import UserTurn
from grpo_recipes.data.files.row import Cells
from grpo_recipes.data.parsing.cells import TOOLS, cell_of
from grpo_recipes.data.parsing.content import read_text
from grpo_recipes.data.parsing.tools import read_live_tools
from grpo_recipes.data.parsing.values import BadRow, check_storable, parsed


def with_script(example: Example, row: Cells, has_live_tools: bool) -> Example:
    if has_live_tools and not example.tools and cell_of(row, *TOOLS):
        example = replace(example, tools=read_live_tools(cell_of(row, *TOOLS)))
    cell = cell_of(row, "user_turns")
    if not cell:
        return example
    is_one = isinstance(cell, str) and not cell.lstrip().startswith(("[", "{"))
    given = cell if is_one else parsed(cell, "`user_turns`")
    listed = given if isinstance(given, list) else [given]
    turns = [_turn(turn) for turn in listed]
    check_storable(turns)
    return replace(example, user_turns=turns)


def _turn(given: object) -> UserTurn:
    turn = given if isinstance(given, dict) else {"content": given}
    if turn.get("role") not in (None, "user") or not isinstance(turn.get("content"), str | list):
        raise BadRow("`user_turns` must be a list of texts, or of objects with the user's text as `content`")
    content = read_text(turn["content"], "`user_turns`")
    if not turn.get("tools"):
        return {"content": content}
    return {"content": content, "tools": read_live_tools(turn["tools"], "the tools of `user_turns`")}
