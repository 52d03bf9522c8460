"""NVIDIA's When2Call, which has four candidate replies and names the right one."""

from typing import Any

from grpo_recipes.data.files.row import Cells
from grpo_recipes.data.parsing.values import parsed

COLUMNS, PRIORITY = ("correct_answer",), 60


def matches(row: Cells) -> bool:
    return "request_for_info" in str(row.get("answers"))


def rewrite(row: Cells) -> Cells:
    candidates: Any = parsed(row["answers"], "`answers`")
    reply = candidates.get(kind := str(row["correct_answer"])) if isinstance(candidates, dict) else None
    return {"answers": [], "demonstration": reply} if reply and kind != "tool_call" else {"answers": reply}
