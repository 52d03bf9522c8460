"""The single steps of NVIDIA's NeMo Gym: a request to the Responses API, and the `expected_action` after it."""

from grpo_recipes.data.files.row import Cells
from grpo_recipes.data.parsing.values import BadRow, parsed

COLUMNS = ("expected_action",)
PRIORITY = 85


def matches(row: Cells) -> bool:
    return "responses_create_params" in row and bool(row.get("expected_action"))


def rewrite(row: Cells) -> Cells:
    match parsed(row["expected_action"], "`expected_action`"):
        case {"type": "function_call"} as call:
            return {"answers": [call]}
        case {"type": "function_call_batch", "calls": [_, *_] as calls}:
            return {"answers": calls}
        case {"type": "message", "content": words}:
            return {"answers": [], "demonstration": words}
    raise BadRow("`expected_action` must be of the type function_call, function_call_batch or message")
