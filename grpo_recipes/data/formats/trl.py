"""TRL's rows: a `prompt` that is a list of messages, and the calls that should follow it."""

import re
from collections.abc import Iterator

from grpo_recipes.core.example import Example
from grpo_recipes.core.messages import FunctionCall, Message, ToolSchema
from grpo_recipes.data.files.row import Cells
from grpo_recipes.data.parsing.cells import (
    ANSWERS,
    CONVERSATIONS,
    REQUESTS,
    calls_of,
    cell_of,
    has_any,
    system_of,
    tools_of,
)
from grpo_recipes.data.parsing.messages import calls_made, read_messages, read_prompt
from grpo_recipes.data.parsing.values import BadRow, check_storable, parsed_list

PRIORITY = 50
_ROLES = ("system", "user", "assistant")


def matches(row: Cells) -> bool:
    prompt = _prompt(row)
    return has_any(row, *ANSWERS) and (isinstance(prompt, list) or bool(re.match(r"\s*\[\s*\{", str(prompt))))


def examples(row_id: str, row: Cells, no_call_turns: bool) -> Iterator[Example]:
    tools = tools_of(row)
    calls = calls_of(row, tools)
    messages = _without_gold(_messages(_prompt(row), tools), calls, tools)
    system = "".join(message["content"] for message in messages if message["role"] == "system")
    given = system_of(row)
    if given not in system:
        first = messages.pop(0)["content"] if messages[0]["role"] == "system" else None
        messages.insert(0, {"role": "system", "content": "\n\n".join(filter(None, (given, first)))})
    # A prompt that lists its tools already is used as it is.
    if all(re.search(f"[\"']{re.escape(tool['name'])}[\"']", system) for tool in tools):
        tools = []
    check_storable([messages, calls])
    yield Example(row_id, messages, tools, calls)


def _prompt(row: Cells) -> object:
    return row.get("prompt") if has_any(row, *REQUESTS) else cell_of(row, *CONVERSATIONS)


def _messages(prompt: object, tools: list[ToolSchema]) -> list[Message]:
    listed = parsed_list(prompt, "`prompt`")
    if not listed:
        raise BadRow("`prompt`: is empty")
    plain = [m for m in listed if isinstance(m, dict) and m.keys() == {"role", "content"} and m["role"] in _ROLES]
    if len(plain) == len(listed) and all(isinstance(message["content"], str) for message in plain):
        return [{"role": m["role"], "content": m["content"]} for m in plain]
    return read_prompt(prompt, "`prompt`", tools)


def _without_gold(messages: list[Message], gold: list[FunctionCall], tools: list[ToolSchema]) -> list[Message]:
    """People fill the prompt with a whole logged conversation, and the model would then only have to copy."""
    for index in reversed(range(len(messages))):
        turn, *_ = read_messages([messages[index]], "`prompt`", tools)
        if turn["role"] in ("user", "system"):
            break
        made = calls_made(turn)
        makes_gold_calls = len(made) == len(gold) and all(call in made for call in gold)
        if turn["role"] == "assistant" and makes_gold_calls and (gold or index == len(messages) - 1):
            return messages[:index] or messages
    if messages[-1]["role"] == "assistant":
        raise BadRow("`prompt` ends with a turn of the assistant's that is not the answer; end it before that turn")
    return messages
