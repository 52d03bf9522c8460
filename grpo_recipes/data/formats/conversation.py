"""OpenAI's, ShareGPT's and Hermes's conversations. Each assistant turn is an example, or is left out for a reason."""

from collections.abc import Iterator

from grpo_recipes.core.example import Dropped, Example
from grpo_recipes.core.messages import Message, ToolSchema
from grpo_recipes.data.beginnings import beginnings
from grpo_recipes.data.files.row import Cells
from grpo_recipes.data.gold_calls import Fault
from grpo_recipes.data.parsing.cells import CONVERSATIONS
from grpo_recipes.data.parsing.messages import calls_made, plain
from grpo_recipes.data.parsing.values import BadRow, check_storable, first_of
from grpo_recipes.data.turn_counts import MARKED, UNREADABLE, ContextTurn, turn_key
from grpo_recipes.data.turns import FAILED, Turn, read_conversation

PRIORITY = 10


def matches(row: Cells) -> bool:
    return bool(first_of(row, *CONVERSATIONS))


def examples(row_id: str, row: Cells, no_call_turns: bool, keep_system: bool = True) -> Iterator[Example | Dropped]:
    """Raises BadRow at a turn that cannot be read, after the examples before it. Later turns would lack context."""
    conversation = read_conversation(row)
    turns, tools = conversation.turns, conversation.tools
    if not any(turn["role"] == "user" for turn in turns):
        raise BadRow("the conversation has no user message")
    if keep_system and conversation.system.strip():
        turns = [{"role": "system", "content": conversation.system}, *turns]
    messages = [plain(turn) for turn in turns]
    check_storable([messages])
    count = 0
    for index, turn in enumerate(turns):
        if turn["role"] != "assistant":
            continue
        if "error" in turn:
            yield from _unread(f"{row_id}#{count}", turns, index)
            raise BadRow(f"message {index}: {turn['error']}", UNREADABLE)
        calls = calls_made(turn)
        fault = _why_left_out(turn, tools, no_call_turns)
        if fault:
            key = turn_key(messages[:index], calls) if Fault(FAILED) in turn["call_faults"] else None
            cut = beginnings(messages[: index + 1])[-1] if "unfinished" in turn else None
            yield ContextTurn(
                f"{row_id}#{count}?{index}", fault.reason, cause=fault.detail, failure_key=key, cut_key=cut
            )
        else:
            # Where no call is right, only the turn's own words show what to say.
            words: list[Message] = [] if calls else [messages[index]]
            yield Example(f"{row_id}#{count}", messages[:index], tools, calls, words)
        # A faulty call keeps its number, so that the ids of later turns do not depend on what counts as a fault.
        if not fault or (calls and "fault" in turn):
            count += 1


def _why_left_out(turn: Turn, tools: list[ToolSchema], no_call_turns: bool) -> Fault | None:
    if turn["is_context"]:
        return turn.get("fault", Fault(MARKED))
    if calls_made(turn):
        return None
    if not no_call_turns:
        return Fault("a reply in words (dataset.no_call_turns=false)")
    if not tools:
        return Fault("a reply in a row that lists no tools (dataset.tools)")
    return None


def _unread(name: str, turns: list[Turn], unreadable: int) -> Iterator[ContextTurn]:
    for index in range(unreadable + 1, len(turns)):
        if turns[index]["role"] == "assistant":
            yield ContextTurn(f"{name}?{index}", "a turn after an unreadable call")
