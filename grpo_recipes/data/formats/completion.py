"""A prompt with its gold reply in another column, as in TRL's prompt-completion and preference rows."""

from grpo_recipes.data.discovery import first_match, shipped_tasks
from grpo_recipes.data.files.row import Cells
from grpo_recipes.data.parsing.cells import (
    ANSWERS,
    REQUESTS,
    TOOLS,
    chat_column,
    ends_with_reply,
    has_any,
    looks_like_calls,
)
from grpo_recipes.data.parsing.messages import as_context, is_message_list, message_list, read_prompt
from grpo_recipes.data.parsing.values import Unwanted, first_of
from grpo_recipes.rewards.final_answer.marks import marked_answers

COLUMNS = ("completion", "chosen", "chosen_response", "preferred_output", "response", "output")
PRIORITY = 30


def matches(row: Cells) -> bool:
    if not first_of(row, *COLUMNS) or has_any(row, *ANSWERS) or ends_with_reply(row):
        return False
    has_prompt = chat_column(row) or has_any(row, *REQUESTS) or is_message_list(row.get("chosen"))
    return bool(has_prompt) and not first_match(shipped_tasks().values(), row)


def rewrite(row: Cells) -> Cells:
    if "completion" in row and str(row.get("label")).lower() == "false":
        raise Unwanted("a completion that is labelled as bad")
    column = str(first_of(row, *COLUMNS))
    cell = row[column]
    if isinstance(cell, dict) and "role" in cell:
        cell = [cell]
    is_text = isinstance(cell, str) and not (cell[0] in "[{" and looks_like_calls(cell))
    if not (is_text or is_message_list(cell)):
        return {"answer": cell}
    reply = message_list(cell, f"`{column}`") if is_message_list(cell) else [{"role": "assistant", "content": cell}]
    turns = read_prompt(reply, f"`{column}`")
    moved: Cells = {}
    # A preferred reply may repeat its prompt.
    asked = max((number for number, turn in enumerate(turns, start=1) if turn["role"] == "user"), default=0)
    if asked:
        moved["prompt"] = reply[:asked]
        reply = reply[asked:]
    if not (first_of(row, *TOOLS) or any("tool_calls" in turn for turn in turns[asked:])):
        text = turns[-1]["content"]
        return moved | {"solution" if marked_answers(text) else "answer": text}
    prompt = moved.get("prompt") or row.get(chat_column(row) or first_of(row, *REQUESTS) or "")
    earlier = message_list(prompt, "`prompt`") if is_message_list(prompt) else [{"role": "user", "content": prompt}]
    return {"messages": [*as_context(earlier), *reply]}
