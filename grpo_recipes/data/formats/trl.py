"""TRL's rows: a `prompt` that is a list of messages, and the calls that should follow it."""

import re
from collections.abc import Iterator

from grpo_recipes.core.example import Example
from grpo_recipes.core.messages import Message
from grpo_recipes.data.files.row import Cells
from grpo_recipes.data.parsing.columns import ANSWERS, CONVERSATIONS, REQUESTS, calls_of, cell_of, has_any, tools_of
from grpo_recipes.data.parsing.messages import read_messages
from grpo_recipes.data.parsing.values import BadRow, as_text, check_storable, parsed_list

PRIORITY = 50
_ROLES = ("system", "user", "assistant")


def matches(row: Cells) -> bool:
    prompt = _prompt(row)
    return has_any(row, *ANSWERS) and (isinstance(prompt, list) or bool(re.match(r"\s*\[\s*\{", str(prompt))))


def examples(row_id: str, row: Cells, no_call_turns: bool) -> Iterator[Example]:
    tools, calls, messages = tools_of(row), calls_of(row), _messages(_prompt(row))
    system = "".join(message["content"] for message in messages if message["role"] == "system")
    # A prompt that lists its tools already is used as it is.
    if all(re.search(f"[\"']{re.escape(tool['name'])}[\"']", system) for tool in tools):
        tools = []
    check_storable([messages, tools, calls])
    yield Example(row_id, messages, tools, calls)


def _prompt(row: Cells) -> object:
    return row.get("prompt") if has_any(row, *REQUESTS) else cell_of(row, *CONVERSATIONS)


def _messages(prompt: object) -> list[Message]:
    if not (listed := parsed_list(prompt, "`prompt`")):
        raise BadRow("`prompt`: is empty")
    plain = [m for m in listed if isinstance(m, dict) and m.keys() == {"role", "content"} and m["role"] in _ROLES]
    if len(plain) == len(listed):
        return [{"role": m["role"], "content": as_text(m["content"], "a message in `prompt`")} for m in plain]
    messages = read_messages(listed, "`prompt`")
    if error := next((message["error"] for message in messages if "error" in message), None):
        raise BadRow(f"`prompt`: {error}")
    return [*messages]
