"""verl's rows, whose gold answer is `reward_model.ground_truth`."""

from grpo_recipes.data.files.row import Cells
from grpo_recipes.data.parsing.values import parsed

COLUMNS = ("reward_model",)
PRIORITY = 70


def matches(row: Cells) -> bool:
    return "ground_truth" in str(row.get("reward_model"))


def rewrite(row: Cells) -> Cells:
    settings = parsed(row["reward_model"], "`reward_model`")
    return {"answer": settings.get("ground_truth") if isinstance(settings, dict) else None}
