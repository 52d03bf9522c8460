"""OpenAI's, ShareGPT's and Hermes's conversations. Each assistant turn that calls tools gives one example."""

from collections.abc import Iterator

from grpo_recipes.core.example import Example
from grpo_recipes.core.messages import Message, ToolSchema
from grpo_recipes.data.files.row import Cells
from grpo_recipes.data.parsing.columns import CONVERSATIONS, cell_of, system_of, tools_of
from grpo_recipes.data.parsing.messages import ParsedMessage, read_messages
from grpo_recipes.data.parsing.system_tools import split_system
from grpo_recipes.data.parsing.tools import read_tools
from grpo_recipes.data.parsing.values import BadRow, check_storable, first_of

PRIORITY = 10


def matches(row: Cells) -> bool:
    return bool(first_of(row, *CONVERSATIONS))


def examples(row_id: str, row: Cells, no_call_turns: bool, keep_system: bool = True) -> Iterator[Example]:
    """Raises BadRow at a turn that cannot be read, after the examples before it. Later turns would lack context."""
    system, messages, tools = _read(row)
    if keep_system and system.strip():
        messages.insert(0, {"role": "system", "content": system})
    check_storable([messages, tools])
    count, asked = 0, False
    for index, message in enumerate(messages):
        if "error" in message:
            raise BadRow(f"message {index}: {message['error']}", "unreadable call (the turns before it are kept)")
        calls = [call["function"] for call in message.get("tool_calls", ())]
        if asked and message["role"] == "assistant" and (calls or (no_call_turns and tools)):
            # Where no call is right, only the turn's own words show what to say.
            words: list[Message] = [] if calls or not message["content"].strip() else [message]
            yield Example(f"{row_id}#{count}", [*messages[:index]], tools, calls, words)
            count += 1
        asked = asked or message["role"] == "user"
    if not asked:
        raise BadRow("the conversation has no user message")


def _read(row: Cells) -> tuple[str, list[ParsedMessage], list[ToolSchema]]:
    system, messages = system_of(row), read_messages(cell_of(row, *CONVERSATIONS), f"`{first_of(row, *CONVERSATIONS)}`")
    if messages and messages[0]["role"] == "system":
        system = messages.pop(0)["content"]
    (system, embedded), tools = split_system(system), tools_of(row)
    names = {tool["name"] for tool in tools}
    called = {call["function"]["name"] for message in messages for call in message.get("tool_calls", ())}
    # The model that wrote the conversation sometimes saw, and called, tools that the column lacks.
    if not tools or called - names:
        tools += [tool for tool in read_tools(embedded) if tool["name"] not in names]
    return system, messages, tools
