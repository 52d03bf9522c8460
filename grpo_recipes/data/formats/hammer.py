"""Hammer's and xLAM's prompts, which have the tools and the query between markers in one text."""

import re

from grpo_recipes.data.files.row import Cells
from grpo_recipes.data.parsing.cells import cell_of

COLUMNS = ("instruction",)
PRIORITY = 50
REWORDS = True
_SECTION = re.compile(r"\[BEGIN OF ([A-Z ]+)\](.*?)\[END OF \1\]", re.DOTALL)


def matches(row: Cells) -> bool:
    return "[BEGIN OF AVAILABLE TOOLS]" in str(row.get("instruction")) and "output" in row


def rewrite(row: Cells) -> Cells:
    found = {name: text.strip() for name, text in _SECTION.findall(f"{row['instruction']}\n{cell_of(row, 'input')}")}
    # Our own system text says how to write a call.
    found.pop("FORMAT INSTRUCTION", None)
    system = found.pop("TASK INSTRUCTION", None)
    tools = found.pop("AVAILABLE TOOLS", None)
    return {"system": system, "tools": tools, "query": "\n\n".join(found.values()), "answers": row["output"]}
