"""OpenAI's, ShareGPT's and Hermes's conversations. Each assistant turn that calls tools gives one example."""

from collections.abc import Iterator

from grpo_recipes.core.example import Dropped, Example
from grpo_recipes.core.messages import ToolSchema
from grpo_recipes.data.files.row import Cells
from grpo_recipes.data.parsing.cells import CONVERSATIONS, cell_of, system_of, tools_of
from grpo_recipes.data.parsing.messages import ParsedMessage, calls_made, plain, read_messages, role_of
from grpo_recipes.data.parsing.system_tools import split_system
from grpo_recipes.data.parsing.text_calls import may_be_a_call
from grpo_recipes.data.parsing.tools import read_tools
from grpo_recipes.data.parsing.values import BadRow, check_storable, first_of, parsed_list

PRIORITY = 10


def matches(row: Cells) -> bool:
    return bool(first_of(row, *CONVERSATIONS))


def examples(row_id: str, row: Cells, no_call_turns: bool, keep_system: bool = True) -> Iterator[Example | Dropped]:
    """Raises BadRow at a turn that cannot be read, after the examples before it. Later turns would lack context."""
    system, turns, tools = _read(row)
    if keep_system and system.strip():
        turns.insert(0, {"role": "system", "content": system})
    messages = [plain(turn) for turn in turns]
    check_storable([messages])
    count = 0
    asked = False
    for index, turn in enumerate(turns):
        if "error" in turn:
            raise BadRow(f"message {index}: {turn['error']}", "unreadable call (the turns before it are kept)")
        calls = calls_made(turn)
        is_gold = asked and turn["role"] == "assistant" and not turn["is_context"]
        if is_gold and not calls and may_be_a_call(turn["content"], tools):
            yield Dropped(f"{row_id}#{count}?{index}", "a turn that may be a call, in a syntax that is not known")
        elif is_gold and (calls or (no_call_turns and tools)):
            # Where no call is right, only the turn's own words show what to say.
            words = [] if calls or not turn["content"].strip() else [messages[index]]
            yield Example(f"{row_id}#{count}", messages[:index], tools, calls, words)
            count += 1
        asked = asked or turn["role"] == "user"
    if not asked:
        raise BadRow("the conversation has no user message")


def _read(row: Cells) -> tuple[str, list[ParsedMessage], list[ToolSchema]]:
    cell = cell_of(row, *CONVERSATIONS)
    what = f"`{first_of(row, *CONVERSATIONS)}`"
    opening = [item for item in parsed_list(cell, what)[:1] if role_of(item) == "system"]
    texts = dict.fromkeys([system_of(row), *(message["content"] for message in read_messages(opening, what))])
    system, embedded = split_system("\n\n".join(filter(None, texts)))
    tools = tools_of(row)
    # GLM-4 lists the tools in a field of the system message.
    tools = tools or [tool for item in opening if isinstance(item, dict) for tool in read_tools(item.get("tools"))]
    messages = read_messages(cell, what, tools or read_tools(embedded))[len(opening) :]
    names = {tool["name"] for tool in tools}
    called = {call["name"] for message in messages for call in calls_made(message)}
    # The model that wrote the conversation sometimes saw, and called, tools that the column lacks.
    if not tools or called - names:
        tools += [tool for tool in read_tools(embedded) if tool["name"] not in names]
    return system, messages, tools
