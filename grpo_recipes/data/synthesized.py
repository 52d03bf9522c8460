"""The columns with which the verb `synthesize` marks its rows."""

from dataclasses import replace

from grpo_recipes.core.example import Example
from grpo_recipes.data.files.row import Cells, id_text
from grpo_recipes.data.parsing.cells import cell_of

TEACHER = "synthesized_by"
TASK = "synthesized_task"
# The final state, as what differs from the first. It is for the reader, since training replays the calls.
CHANGES = "state_changes"


def with_marks(example: Example, row: Cells) -> Example:
    teacher = cell_of(row, TEACHER)
    if not teacher:
        return example
    return replace(example, synthesized_by=str(teacher), synthesized_task=id_text(cell_of(row, TASK) or ""))
