"""Toucan's conversations. Their system messages are the teacher models' own templates, and are left out."""

import functools

from grpo_recipes.data.files.row import Cells
from grpo_recipes.data.formats import conversation
from grpo_recipes.data.parsing.cells import has_any

PRIORITY = 20
examples = functools.partial(conversation.examples, keep_system=False)


def matches(row: Cells) -> bool:
    return has_any(row, "available_tools", "target_tools") and conversation.matches(row)
