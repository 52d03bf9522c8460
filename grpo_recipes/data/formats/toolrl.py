"""ToolRL's rows, which number their tools in the system text and have a whole reply as the answer."""

import re
from typing import Any

from grpo_recipes.data.files.row import Cells
from grpo_recipes.data.parsing.cells import TOOLS, has_any
from grpo_recipes.data.parsing.system_tools import without_stock_text

COLUMNS = ("data_source",)
PRIORITY = 60
REWORDS = True
_TOOL = re.compile(r"^\d+\. Name: (.+)\nDescription: ((?s:.*?))\nParameters: (.*)\n?", re.MULTILINE)
# These teach a form of calls that no server reads.
_OWN_FORMAT = re.compile(r"\*\*(?:Available Tools\*\*|(?:Steps for Each Turn|Output Format)\*\*(?s:.*))")


def matches(row: Cells) -> bool:
    match row:
        case {"data_source": _, "prompt": [{"role": "system", "content": str(system)}, *_], "answer": str()}:
            return not has_any(row, *TOOLS) and bool(_TOOL.search(system))
    return False


def rewrite(row: Any) -> Cells:
    first, *rest = row["prompt"]
    reply = row["answer"]
    tools = [dict(zip(("name", "description", "parameters"), t, strict=True)) for t in _TOOL.findall(first["content"])]
    system = without_stock_text(_OWN_FORMAT.sub("", _TOOL.sub("", first["content"])))
    prompt = [first | {"content": system}, *rest] if system else rest
    return {"prompt": prompt, "tools": tools, "answer": reply if "<tool_call>" in reply else []}
