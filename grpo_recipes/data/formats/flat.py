"""Rows that hold one request and its answer: xLAM, TRL's `prompt`, and tables with a tool's name and arguments."""

import re
from typing import Any

from grpo_recipes.core.example import Example
from grpo_recipes.core.messages import FunctionCall, Message
from grpo_recipes.data.files.row import Cells
from grpo_recipes.data.formats.conversations import TOOL_COLUMNS
from grpo_recipes.data.formats.messages import read_messages
from grpo_recipes.data.formats.tools import read_tools
from grpo_recipes.data.formats.values import BadRow, as_call, as_text, check_storable, first_of, is_blank, parsed_list

REQUEST_COLUMNS = ("prompt", "query", "question")
ANSWER_COLUMNS = ("answers", "answer", "target_tool_name")


def flat_example(row_id: str, values: Cells) -> Example:
    column = first_of(values, *REQUEST_COLUMNS)
    if not column:
        raise BadRow(f"`{next(name for name in REQUEST_COLUMNS if name in values)}` is empty")
    tools = read_tools(values.get(first_of(values, *TOOL_COLUMNS) or ""))
    request, answer = values[column], _answer(values)
    if column == "prompt" and (isinstance(request, list) or re.match(r"\s*\[\s*\{", str(request))):
        messages = _own_messages(request)
        system = "".join(message["content"] for message in messages if message["role"] == "system")
        # A prompt that lists its tools already is used as it is.
        if all(re.search(f"[\"']{re.escape(tool['name'])}[\"']", system) for tool in tools):
            tools = []
    else:
        messages = [{"role": "user", "content": as_text(request, f"`{column}`")}]
        if not is_blank(values.get("system")):
            messages.insert(0, {"role": "system", "content": as_text(values["system"], "`system`")})
        if answer and not tools and column != "prompt":
            raise BadRow("lists no tools; add a `tools` column, or name a file of them with dataset.tools")
    check_storable([messages, tools, answer])
    return Example(row_id, messages, tools, answer)


def _own_messages(prompt: object) -> list[Message]:
    listed: list[Any] = parsed_list(prompt, "`prompt`")
    plain = ("system", "user", "assistant")
    if listed and all(isinstance(m, dict) and m.keys() == {"role", "content"} and m["role"] in plain for m in listed):
        return [{"role": m["role"], "content": as_text(m["content"], "a message in `prompt`")} for m in listed]
    messages = read_messages(listed, "`prompt`")
    if error := next(
        (message["error"] for message in messages if "error" in message), None if messages else "is empty"
    ):
        raise BadRow(f"`prompt`: {error}")
    return [*messages]


def _answer(values: Cells) -> list[FunctionCall]:
    column = first_of(values, *ANSWER_COLUMNS)
    if column is None:
        # An empty cell is more often a mistake than a wish for no call.
        raise BadRow("the answer is empty; where no call is right, write [] in `answers`")
    if column == "target_tool_name":
        return [as_call({"name": values[column], "arguments": values.get("target_arguments")}, "the target")]
    return [as_call(call, f"`{column}`") for call in parsed_list(values[column], f"`{column}`")]
