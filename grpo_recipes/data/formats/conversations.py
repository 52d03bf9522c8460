"""Cuts a conversation into one example for each assistant turn that calls tools."""

from collections.abc import Iterator

from grpo_recipes.core.example import Example
from grpo_recipes.core.messages import ToolSchema
from grpo_recipes.data.files.row import Cells
from grpo_recipes.data.formats.messages import ParsedMessage, glaive_messages, read_messages
from grpo_recipes.data.formats.system_tools import split_system
from grpo_recipes.data.formats.tools import read_tools
from grpo_recipes.data.formats.values import BadRow, as_text, check_storable, first_of, is_blank

COLUMNS = ("messages", "conversations", "conversation", "chat")
TOOL_COLUMNS = ("tools", "available_tools", "functions")


def cut_conversation(row_id: str, values: Cells, no_call_turns: bool) -> Iterator[Example]:
    """Raises BadRow at a turn that cannot be read, after the examples before it. Later turns would lack context."""
    messages, tools = _messages_and_tools(values)
    check_storable([messages, tools])
    count, asked = 0, False
    for index, message in enumerate(messages):
        if "error" in message:
            raise BadRow(f"message {index}: {message['error']}", "unreadable call (the turns before it are kept)")
        calls = [call["function"] for call in message.get("tool_calls", ())]
        if asked and message["role"] == "assistant" and (calls or (no_call_turns and tools)):
            yield Example(f"{row_id}#{count}", [*messages[:index]], tools, calls)
            count += 1
        asked = asked or message["role"] == "user"
    if not asked:
        raise BadRow("the conversation has no user message")


def _messages_and_tools(values: Cells) -> tuple[list[ParsedMessage], list[ToolSchema]]:
    column = next(name for name in COLUMNS if not is_blank(values.get(name)))
    listed, system = values[column], "" if is_blank(values.get("system")) else as_text(values["system"], "`system`")
    if isinstance(listed, str) and listed.lstrip().startswith("USER:"):
        listed, system = glaive_messages(system, listed.lstrip()), ""
    messages = read_messages(listed, f"`{column}`")
    if messages and messages[0]["role"] == "system":
        system = messages.pop(0)["content"]
    system, embedded = split_system(system)
    tools = read_tools(values.get(first_of(values, *TOOL_COLUMNS) or ""))
    called = {call["function"]["name"] for message in messages for call in message.get("tool_calls", ())}
    # In Toucan the teacher sometimes saw, and called, tools that the column lacks.
    if not tools or called - {tool["name"] for tool in tools}:
        names = {tool["name"] for tool in tools}
        tools += [tool for tool in read_tools(embedded) if tool["name"] not in names]
    if values.keys() & {"available_tools", "target_tools"}:
        system = ""  # Toucan's are its teachers' own templates, in three syntaxes.
    return [ParsedMessage(role="system", content=system)] * bool(system.strip()) + messages, tools
