"""Tells from a row's columns, and from what the rewards need, which task it belongs to."""

import re
from types import ModuleType

from grpo_recipes.core.reward_needs import RewardNeeds
from grpo_recipes.data.discovery import first_match, shipped_tasks
from grpo_recipes.data.files.row import Cells
from grpo_recipes.data.parsing.cells import ANSWERS, TOOLS, cell_of, chat_column, has_any, looks_like_calls
from grpo_recipes.data.tasks import QUESTIONS, as_written, environment, math

_CALLS = re.compile(r"tool_?call|function_?call|tool_?use|<tools>", re.IGNORECASE)
_REPLIES = re.compile(r"""["'](?:role|from)["']: ?["'](?:assistant|gpt|model)|ASSISTANT:""")


def detect_task(row: Cells, rewards: RewardNeeds) -> ModuleType | None:
    """None for a tool-calling row."""
    if rewards.environment and rewards.own:
        return environment
    answer = cell_of(row, *ANSWERS)
    chat = chat_column(row)
    has_gold_calls = "target_tool_name" in row or looks_like_calls(answer)
    is_about_tools = has_any(row, "answers", "target_tool_name", *TOOLS)
    is_about_tools = is_about_tools or bool(chat and (has_gold_calls or _CALLS.search(str(row[chat]))))
    task = None if is_about_tools else first_match(shipped_tasks().values(), row)
    if not task and has_gold_calls:
        return None
    if not task and answer is None and chat not in (None, "prompt") and _has_replies(str(row[chat])):
        return as_written if rewards.foreign and not is_about_tools else None
    if not (chat or has_any(row, *QUESTIONS)):
        return task
    # Our tasks add an instruction, which would compete with the form that another library's reward expects.
    if (rewards.foreign and (task in (None, math) or "prompt" in row)) or (rewards.own and chat):
        return as_written
    needs_no_answer = not has_any(row, *ANSWERS) and (rewards.columns or "prompt" in row)
    if not task and needs_no_answer:
        return as_written
    return task


def _has_replies(conversation: str) -> bool:
    return bool(_REPLIES.search(conversation) or _CALLS.search(conversation))
