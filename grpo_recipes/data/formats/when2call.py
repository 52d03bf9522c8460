"""NVIDIA's When2Call, which has four candidate replies and names the right one."""

from grpo_recipes.data.files.row import Cells
from grpo_recipes.data.parsing.values import parsed

COLUMNS = ("correct_answer",)
PRIORITY = 60


def matches(row: Cells) -> bool:
    return "correct_answer" in row and "request_for_info" in str(row.get("answers"))


def rewrite(row: Cells) -> Cells:
    candidates = parsed(row["answers"], "`answers`")
    if not isinstance(candidates, dict):
        return {"answers": None}
    kind = str(row["correct_answer"])
    reply = candidates.get(kind)
    if reply and kind != "tool_call":
        return {"answers": [], "demonstration": reply}
    return {"answers": reply}
