"""Brings a conversation to one form: text under the roles system, user, assistant and tool, and `tool_calls`."""

import itertools
import json
import re
from collections.abc import Iterator, Sequence
from typing import Any, NotRequired

from grpo_recipes.core.messages import FunctionCall, Message, ToolCall, ToolSchema
from grpo_recipes.data.collecting import demonstration_problem
from grpo_recipes.data.discovery import formats_with
from grpo_recipes.data.parsing.content import (
    CALL_KEYS,
    attached_results,
    content_of,
    part_of,
    read_parts,
    refuse_unread_calls,
    result_text,
    results_in,
)
from grpo_recipes.data.parsing.inline import split_results, split_thinking
from grpo_recipes.data.parsing.padding import unpad_calls
from grpo_recipes.data.parsing.parts import Part
from grpo_recipes.data.parsing.signals import is_mcp_error, marks_error, unfinished_reason
from grpo_recipes.data.parsing.text_calls import calls_in_text
from grpo_recipes.data.parsing.values import BadRow, Unwanted, as_call, as_text, call_id_of, parsed_list, unpacked

MAX_MESSAGES = 2000
_ROLES = {
    **dict.fromkeys(("system", "developer"), "system"),
    **dict.fromkeys(("user", "human"), "user"),
    **dict.fromkeys(("assistant", "gpt", "model", "ai"), "assistant"),
    **dict.fromkeys(("function_call", "tool_call", "function-call"), "call"),
    **dict.fromkeys(("tool", "function", "observation", "tool_response", "function_response", "ipython"), "tool"),
}
# OpenAI's, ms-swift's and Axolotl's marks for a turn that is not to be learned.
_LEARNED = ("weight", "loss", "train", "training")
# Our own weight, for a turn that is context only because a request repeats it.
_HISTORY = "history"
_MESSAGE_LIST = re.compile(r"""\s*\[\s*\{(?=.*?["'](role|from)["']\s*:)""", re.DOTALL)
_OPENS_A_LIST = re.compile(r"\s*\[\s*")
_DECODER = json.JSONDecoder(strict=False)


class ParsedMessage(Message):
    """`error` says why an assistant turn's calls cannot be read. A turn that `is_context` is no gold answer.

    The vendor's own signals are `is_error` on a tool's result, and on an assistant turn `unfinished`, which is the
    vendor's reason for cutting or filtering it.
    """

    error: NotRequired[str]
    is_error: NotRequired[bool]
    unfinished: NotRequired[str]
    is_context: NotRequired[bool]
    is_history: NotRequired[bool]
    call_ids: NotRequired[list[object]]


def is_message_list(cell: object) -> bool:
    """Also as JSON text, or as a list of such texts."""
    if isinstance(cell, str):
        text = cell
        opening = _OPENS_A_LIST.match(text)
        try:
            # The first item is enough, and a conversation may be long.
            cell = [_DECODER.raw_decode(text, opening.end())[0]] if opening else unpacked(text)
        except (ValueError, RecursionError):
            return bool(_MESSAGE_LIST.match(text))  # It is Python's repr, or broken.
    if not (isinstance(cell, list) and cell):
        return False
    first = unpacked(cell[0])
    if isinstance(first, dict) and not first.keys().isdisjoint(("role", "from")):
        return True
    return any(module.messages_in([first]) is not None for module in formats_with("messages_in"))


def message_list(value: object, what: str) -> list[object]:
    """The raw messages. Those that a framework keeps in a form of its own come in one of the APIs' forms."""
    listed = parsed_list(value, what)
    for module in formats_with("messages_in"):
        listed = module.messages_in(listed) or listed
    return listed


def role_of(message: object) -> str | None:
    given = message if isinstance(message, dict) else {}
    return _ROLES.get(str(given.get("role") or given.get("from") or given.get("type")).strip().lower())


def read_messages(value: object, what: str, tools: Sequence[ToolSchema] = ()) -> list[ParsedMessage]:
    """Assistant messages in a row become one turn, and results come in the order of their calls."""
    listed = message_list(value, what)
    if len(listed) > MAX_MESSAGES:
        raise BadRow(f"has more than the limit of {MAX_MESSAGES} messages")
    messages: list[ParsedMessage] = []
    for item in listed:
        # Langfuse's handler for LangChain.js has a tool's name in place of the role of its result.
        if isinstance(item, dict) and not role_of(item) and item.get("role") in _names_called(messages):
            item = item | {"role": "tool"}
        for message in _messages(item, tools):
            if messages and _are_one_turn(messages[-1], message):
                messages[-1] = _joined(messages[-1], message)
            else:
                messages.append(message)
    _order_results(messages)
    unpad_calls((call for message in messages for call in calls_made(message)), tools, isinstance(value, str))
    return messages


def read_prompt(value: object, what: str, tools: Sequence[ToolSchema] = ()) -> list[Message]:
    """For messages that are all needed, so that one which cannot be read spoils the row."""
    messages = read_messages(value, what, tools)
    for message in messages:
        if "error" in message:
            raise BadRow(f"{what}: {message['error']}")
    if messages and "unfinished" in messages[-1]:
        raise Unwanted("a response that was cut off")
    return list(map(plain, messages))


def read_demonstration(value: object) -> list[Message]:
    """One reply as text, or an episode as a list of messages, which may be JSON in a cell."""
    if value is None:
        return []
    if not (isinstance(value, list) or is_message_list(value)):
        return [{"role": "assistant", "content": as_text(value, "`demonstration`").strip()}]
    messages = read_prompt(value, "`demonstration`")
    problem = demonstration_problem(messages)
    if problem:
        raise BadRow(f"`demonstration`: {problem}")
    return messages


def as_context(messages: Sequence[object]) -> list[object]:
    """The same raw messages, marked so that none of them becomes a gold answer."""
    return [
        message | {"weight": _HISTORY} if isinstance(message, dict) and not _is_marked(message) else message
        for message in messages
    ]


def _is_marked(message: dict[str, Any]) -> bool:
    return any(str(message.get(key)).lower() in ("0", "0.0", "false", _HISTORY) for key in _LEARNED)


def is_history(message: object) -> bool:
    """Whether `as_context` has marked the raw message."""
    return isinstance(message, dict) and message.get("weight") == _HISTORY


def calls_made(message: Message) -> list[FunctionCall]:
    return [call["function"] for call in message.get("tool_calls", ())]


def plain(message: Message) -> Message:
    bare = Message(role=message["role"], content=message["content"])
    return bare | {"tool_calls": message["tool_calls"]} if "tool_calls" in message else bare


def _names_called(messages: Sequence[Message]) -> list[str]:
    return [call["name"] for message in messages for call in calls_made(message)]


def _are_one_turn(first: ParsedMessage, second: ParsedMessage) -> bool:
    return first["role"] == second["role"] == "assistant" and first["is_context"] == second["is_context"]


def _joined(first: ParsedMessage, second: ParsedMessage) -> ParsedMessage:
    turn = first | second
    turn["content"] = "\n\n".join(filter(None, (first["content"], second["content"])))
    turn["call_ids"] = first["call_ids"] + second["call_ids"]
    calls = first.get("tool_calls", []) + second.get("tool_calls", [])
    if calls:
        turn["tool_calls"] = calls
    return turn


def _messages(value: object, tools: Sequence[ToolSchema]) -> Iterator[ParsedMessage]:
    """One raw message may hold several turns, and the results between them."""
    given: dict[str, Any] = value if isinstance(value, dict) else {}
    role, parts = _role_and_parts(given)
    if role in ("assistant", "call"):
        yield from _turns(given, role, parts, tools)
        return
    yield from (_result(part, given) for part in parts if part.kind == "result")
    texts = [str(part.value) for part in parts if part.kind == "text"]
    text = "\n".join(texts)
    # Qwen's and Hermes's logs give results to the user's role.
    if role == "user" and text.startswith("<tool_response>"):
        yield {"role": "tool", "content": result_text(text)}
    elif role != "tool" and (texts or not parts):
        yield {"role": role, "content": text}


def _role_and_parts(message: dict[str, Any]) -> tuple[str, list[Part]]:
    # An item of the Responses API may be a part without a message around it.
    item = None if message.get("role") or message.get("from") else part_of(message)
    if item and item.kind != "text":
        role = "tool" if item.kind == "result" else "assistant"
        return role, [item]
    role = role_of(message) or ""
    if not role:
        written = message.get("role", message.get("from", message.get("type")))
        raise BadRow(f"a message has the unknown role {written!r:.40}")
    content = content_of(message, role)
    if role == "call":
        return role, []
    if role == "tool":
        return role, results_in(message, content)
    article = "an" if role == "assistant" else "a"
    return role, read_parts(content, f"{article} {role} message")


def _turns(given: dict[str, Any], role: str, parts: list[Part], tools: Sequence[ToolSchema]) -> list[ParsedMessage]:
    empty = ParsedMessage(role="assistant", content="", is_context=_is_marked(given), call_ids=[])
    if given.get("weight") == _HISTORY:
        empty["is_history"] = True
    try:
        parts = _with_every_call(given, role, parts, tools)
    except BadRow as error:
        return [empty | {"error": str(error)}]
    messages: list[ParsedMessage] = []
    for are_results, group in itertools.groupby(parts, key=lambda part: part.kind == "result"):
        if are_results:
            messages += [_result(part, {}) for part in group]
        else:
            messages.append(_turn(empty.copy(), list(group), given.get("metadata"), tools))
    messages = messages or [empty]
    reason = unfinished_reason(given)
    if reason and messages[-1]["role"] == "assistant":
        messages[-1]["unfinished"] = reason
    return messages


def _with_every_call(given: dict[str, Any], role: str, parts: list[Part], tools: Sequence[ToolSchema]) -> list[Part]:
    """The parts with the calls and results that the message has beside them, or within its text."""
    if role == "call":
        content = content_of(given, role)
        # LLaMA-Factory lets thinking stand before the JSON.
        entries = parsed_list(split_thinking(content)[1] if isinstance(content, str) else content, "a call")
    else:
        entries = parsed_list(next(filter(None, map(given.get, CALL_KEYS)), None), "`tool_calls`")
    if entries:
        # Some logs have each call both in the list and among the parts.
        parts = [part for part in parts if part.kind != "call"]
        parts += [Part("call", entry, call_id_of(entry)) for entry in entries]
    if not any(part.kind == "call" for part in parts):
        refuse_unread_calls(given, tools)
        parts = [piece for part in parts for piece in _episode_in(part, tools)]
    return parts + attached_results(given, entries)


def _episode_in(part: Part, tools: Sequence[ToolSchema]) -> list[Part]:
    """What is marked as a result is one only if a call comes first."""
    pieces = list(split_results(str(part.value))) if part.kind == "text" else []
    if len(pieces) < 2 or not calls_in_text(str(pieces[0].value), tools)[1]:
        return [part]
    return [piece for piece in pieces if piece.kind == "result" or piece.value]


def _turn(turn: ParsedMessage, parts: list[Part], metadata: object, tools: Sequence[ToolSchema]) -> ParsedMessage:
    turn["content"] = "\n".join(str(part.value) for part in parts if part.kind == "text")
    made = [part for part in parts if part.kind == "call"]
    try:
        calls = [as_call(part.value, "a call") for part in made]
        if not calls:
            # GLM-4 keeps the tool's name beside the text.
            is_named = any(metadata == tool["name"] for tool in tools)
            text = f"{metadata}\n{turn['content']}" if is_named else turn["content"]
            turn["content"], calls = calls_in_text(text, tools)
    except BadRow as error:
        return turn | {"error": str(error)}
    found = [ToolCall(type="function", function=call) for call in calls]
    return turn | {"tool_calls": found, "call_ids": [part.call_id for part in made]} if found else turn


def _result(part: Part, message: dict[str, Any]) -> ParsedMessage:
    result = ParsedMessage(role="tool", content=result_text(part.value), call_ids=[part.call_id])
    if part.is_error or marks_error(message) or is_mcp_error(part.value):
        result["is_error"] = True
    return result


def _order_results(messages: list[ParsedMessage]) -> None:
    """The model is shown no ids, so only the order says which call a result belongs to."""
    for start, turn in enumerate(messages, start=1):
        if turn["role"] != "assistant" or len(turn["call_ids"]) < 2:
            continue
        ids = turn["call_ids"]
        end = start + len(ids)
        results = messages[start:end]
        if all(result["role"] == "tool" and result.get("call_ids", [None])[0] in ids for result in results):
            messages[start:end] = sorted(results, key=lambda result: ids.index(result["call_ids"][0]))
