"""Reads a logged conversation, and marks the assistant's turns that must not be learned."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NotRequired, cast

from grpo_recipes.core.messages import FunctionCall, Message, ToolSchema
from grpo_recipes.data.files.row import Cells
from grpo_recipes.data.gold_calls import Fault, call_fault
from grpo_recipes.data.parsing.cells import CONVERSATIONS, cell_of, system_of, tools_of
from grpo_recipes.data.parsing.messages import ParsedMessage, calls_made, message_list, read_messages, role_of
from grpo_recipes.data.parsing.signals import cut_reason
from grpo_recipes.data.parsing.system_tools import split_system
from grpo_recipes.data.parsing.text_calls import may_be_a_call
from grpo_recipes.data.parsing.tools import read_tools
from grpo_recipes.data.parsing.values import first_of
from grpo_recipes.data.tool_errors import is_error

FAILED = "a call that was answered with an error"
UNFINISHED = "a turn that the vendor cut off or filtered"
EMPTY = "an empty turn"
UNKNOWN_SYNTAX = "a turn that may be a call, in a syntax that is not known"


class Turn(ParsedMessage):
    """An assistant's turn with a `fault` is always `is_context`.

    One that is context without a fault was marked so by the file, or comes before the first request.
    `call_faults` has an entry for each of its calls, which is None for a sound one.
    """

    fault: NotRequired[Fault]
    call_faults: NotRequired[list[Fault | None]]


@dataclass(frozen=True)
class Conversation:
    """The `turns` come after the system text. One with an `error` has calls that could not be read."""

    system: str
    tools: list[ToolSchema]
    turns: list[Turn]


def read_conversation(row: Cells) -> Conversation:
    system, messages, tools = _read(row)
    turns = cast("list[Turn]", messages)
    reason = cut_reason(row)
    if reason and turns and turns[-1]["role"] == "assistant":
        turns[-1]["unfinished"] = reason
    opening = Message(role="system", content=system)
    asked = False
    for index, turn in enumerate(turns):
        asked = asked or turn["role"] == "user"
        if turn["role"] != "assistant":
            continue
        turn["call_faults"] = _call_faults(turn, results_of(turns, index), tools, [opening, *turns[:index]])
        if turn["is_context"] or not asked:
            turn["is_context"] = True
            continue
        fault = _fault(turn, tools)
        if fault:
            turn["fault"] = fault
            turn["is_context"] = True
    return Conversation(system, tools, turns)


def good_calls(turn: Turn) -> list[FunctionCall]:
    """Where one of several calls failed, the turn is no gold answer, but the other calls had their effect."""
    return [call for call, fault in zip(calls_made(turn), turn.get("call_faults", ()), strict=True) if not fault]


def results_of(turns: Sequence[Turn], index: int) -> list[Turn]:
    """What the tools answered to the assistant's turn at `index`. The user may have spoken in between."""
    following = itertools.takewhile(lambda turn: turn["role"] != "assistant", turns[index + 1 :])
    return [turn for turn in following if turn["role"] == "tool"]


def _fault(turn: Turn, tools: list[ToolSchema]) -> Fault | None:
    if turn.get("unfinished"):
        return Fault(UNFINISHED)
    if calls_made(turn) or "error" in turn:
        return next(filter(None, turn["call_faults"]), None)
    if not turn["content"].strip():
        return Fault(EMPTY)
    if may_be_a_call(turn["content"], tools):
        return Fault(UNKNOWN_SYNTAX)
    return None


def _call_faults(
    turn: Turn, results: list[Turn], tools: list[ToolSchema], earlier: Sequence[Message]
) -> list[Fault | None]:
    faults: list[Fault | None] = []
    for call, has_failed in zip(calls_made(turn), _failures(turn, results), strict=True):
        faults.append(Fault(FAILED) if has_failed else call_fault(call, tools, earlier))
    return faults


def _failures(turn: Turn, results: list[Turn]) -> list[bool]:
    """For each call, whether it was answered with an error. An error that fits no one call counts for them all."""
    count = len(calls_made(turn))
    failed = [bool(result.get("is_error")) or is_error(result["content"]) for result in results]
    if len(results) == count:
        return failed
    ids = turn["call_ids"]
    answered = [result.get("call_ids", [None])[0] for result in results]
    if len(ids) == count and all(call_id is not None and call_id in ids for call_id in answered):
        failed_ids = list(itertools.compress(answered, failed))
        return [call_id in failed_ids for call_id in ids]
    # Hermes's logs have the results of a turn in one message, a line for each.
    lines = [line for result in results for line in result["content"].splitlines()]
    if len(lines) == count and not any(result.get("is_error") for result in results):
        return list(map(is_error, lines))
    return [any(failed)] * count


def _read(row: Cells) -> tuple[str, list[ParsedMessage], list[ToolSchema]]:
    cell = cell_of(row, *CONVERSATIONS)
    what = f"`{first_of(row, *CONVERSATIONS)}`"
    opening = [item for item in message_list(cell, what)[:1] if role_of(item) == "system"]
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
