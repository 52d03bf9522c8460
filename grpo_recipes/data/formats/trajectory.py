"""A benchmark's or an agent's record of an episode, such as tau-bench's, whose messages have a name of their own."""

from grpo_recipes.data.files.row import Cells
from grpo_recipes.data.parsing.cells import CONVERSATIONS, REQUESTS, has_any
from grpo_recipes.data.parsing.messages import is_message_list
from grpo_recipes.data.parsing.values import first_of

COLUMNS = ("traj", "trajectory", "transcript", "all_messages", "message_history", "chat_history")
PRIORITY = 75


def matches(row: Cells) -> bool:
    column = first_of(row, *COLUMNS)
    return bool(column and is_message_list(row[column])) and not has_any(row, *CONVERSATIONS, *REQUESTS, "input")


def rewrite(row: Cells) -> Cells:
    return {"messages": row[str(first_of(row, *COLUMNS))]}
