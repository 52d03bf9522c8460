"""Brings a conversation to one form: text under the roles system, user, assistant and tool, and `tool_calls`."""

import json
import re
from collections.abc import Iterator, Sequence
from typing import Any, NotRequired

from grpo_recipes.core.messages import FunctionCall, Message, ToolCall, ToolSchema
from grpo_recipes.data.collecting import demonstration_problem
from grpo_recipes.data.discovery import read_piece
from grpo_recipes.data.parsing.padding import unpad_calls
from grpo_recipes.data.parsing.parts import Part
from grpo_recipes.data.parsing.signals import marks_error, unfinished_reason
from grpo_recipes.data.parsing.text_calls import blocks, calls_in_text
from grpo_recipes.data.parsing.values import BadRow, as_call, as_text, parsed_list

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
_CONTENT = ("content", "value", "parts", "refusal", "text")
_CALLS = ("tool_calls", "function_call", "toolCalls", "tool_call", "function_calls", "functionCall")
_ABOUT_A_MESSAGE = ("role", "from", "type", "id", "name", "tool_call_id", "reasoning_content", *_LEARNED)
_MCP_ERROR = re.compile(r"""\bisError\\?["']?[:=] ?[Tt]rue""")
_MESSAGE_LIST = re.compile(r"""\s*\[\s*\{(?=.*?["'](role|from)["']\s*:)""", re.DOTALL)


class ParsedMessage(Message):
    """`error` says why an assistant turn's calls cannot be read. A turn that `is_context` is no gold answer.

    The vendor's own signals are `is_error` on a tool's result, and on an assistant turn `unfinished`, which is the
    vendor's reason for cutting or filtering it.
    """

    error: NotRequired[str]
    is_error: NotRequired[bool]
    unfinished: NotRequired[str]
    is_context: NotRequired[bool]
    call_ids: NotRequired[list[object]]


def is_message_list(cell: object) -> bool:
    if isinstance(cell, list):
        return bool(cell) and isinstance(cell[0], dict) and not cell[0].keys().isdisjoint(("role", "from"))
    return isinstance(cell, str) and bool(_MESSAGE_LIST.match(cell))


def role_of(message: object) -> str | None:
    given = message if isinstance(message, dict) else {}
    return _ROLES.get(str(given.get("role") or given.get("from") or given.get("type")).strip().lower())


def read_messages(value: object, what: str, tools: Sequence[ToolSchema] = ()) -> list[ParsedMessage]:
    """Assistant messages in a row become one turn, and results come in the order of their calls."""
    listed = parsed_list(value, what)
    if len(listed) > MAX_MESSAGES:
        raise BadRow(f"has more than the limit of {MAX_MESSAGES} messages")
    messages: list[ParsedMessage] = []
    for item in listed:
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


def read_text(value: object, what: str) -> str:
    """Text that may come in a vendor's parts."""
    if isinstance(value, str):
        return value
    given = value.get("parts", [value]) if isinstance(value, dict) else value
    return "\n".join(str(part.value) for part in _parts(given, what) if part.kind == "text")


def as_context(messages: Sequence[object]) -> list[object]:
    """The same raw messages, marked so that none of them becomes a gold answer."""
    return [message | {"weight": 0} if isinstance(message, dict) else message for message in messages]


def calls_made(message: Message) -> list[FunctionCall]:
    return [call["function"] for call in message.get("tool_calls", ())]


def plain(message: Message) -> Message:
    bare = Message(role=message["role"], content=message["content"])
    return bare | {"tool_calls": message["tool_calls"]} if "tool_calls" in message else bare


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
    given: dict[str, Any] = value if isinstance(value, dict) else {}
    # LangChain wraps a message, and keeps the vendor's own fields apart.
    for wrapper in ("data", "additional_kwargs"):
        if isinstance(given.get(wrapper), dict):
            given = given[wrapper] | given
    content = next((given[key] for key in _CONTENT if given.get(key) is not None), "")
    role, parts = _role_and_parts(given, content)
    for part in parts:
        if part.kind == "result":
            result = ParsedMessage(role="tool", content=_result(part.value), call_ids=[part.call_id])
            if part.is_error or marks_error(given) or _is_mcp_error(part.value):
                result["is_error"] = True
            yield result
    texts = [str(part.value) for part in parts if part.kind == "text"]
    text = "\n".join(texts)
    if role in ("assistant", "call"):
        is_context = any(str(given.get(key)).lower() in ("0", "0.0", "false") for key in _LEARNED)
        turn = ParsedMessage(role="assistant", content=text, is_context=is_context, call_ids=[])
        reason = unfinished_reason(given)
        if reason:
            turn["unfinished"] = reason
        listed = content if role == "call" else next(filter(None, map(given.get, _CALLS)), None)
        yield _with_calls(turn, listed, parts, given.get("metadata"), tools)
    # Qwen's and Hermes's logs give results to the user's role.
    elif role == "user" and text.startswith("<tool_response>"):
        yield {"role": "tool", "content": _result(text)}
    elif role != "tool" and (texts or not parts):
        yield {"role": role, "content": text}


def _role_and_parts(message: dict[str, Any], content: object) -> tuple[str, list[Part]]:
    # An item of the Responses API may be a part without a message around it.
    item = None if message.get("role") or message.get("from") else _part(message)
    if item and item.kind != "text":
        role = "tool" if item.kind == "result" else "assistant"
        return role, [item]
    role = role_of(message) or ""
    if not role:
        written = message.get("role", message.get("from", message.get("type")))
        raise BadRow(f"a message has the unknown role {written!r:.40}")
    if message.keys().isdisjoint((*_CONTENT, *_CALLS)):
        unknown = message.keys() - set(_ABOUT_A_MESSAGE)
        if unknown:
            raise BadRow(f"a message has `{min(unknown)}` and no `content`; put its text under that name")
    if role == "call":
        return role, []
    if role == "tool":
        found = [_part(piece) for piece in content] if isinstance(content, list) else []
        results = [part for part in found if part and part.kind == "result"]
        return role, results or [Part("result", content, message.get("tool_call_id"))]
    article = "an" if role == "assistant" else "a"
    return role, _parts(content, f"{article} {role} message")


def _with_calls(
    turn: ParsedMessage, listed: object, parts: list[Part], metadata: object, tools: Sequence[ToolSchema]
) -> ParsedMessage:
    try:
        entries = parsed_list(listed, "`tool_calls`")
        made = [part for part in parts if part.kind == "call"]
        calls = [as_call(call, "a call") for call in entries or [part.value for part in made]]
        ids = [entry.get("id") for entry in entries if isinstance(entry, dict)] or [part.call_id for part in made]
        if not calls:
            # GLM-4 keeps the tool's name beside the text.
            is_named = any(metadata == tool["name"] for tool in tools)
            text = f"{metadata}\n{turn['content']}" if is_named else turn["content"]
            turn["content"], calls = calls_in_text(text, tools)
    except BadRow as error:
        return turn | {"error": str(error)}
    found = [ToolCall(type="function", function=call) for call in calls]
    return turn | {"tool_calls": found, "call_ids": ids} if found else turn


def _part(block: object) -> Part | None:
    if not isinstance(block, dict):
        return None
    return read_piece("part_in", {key: value for key, value in block.items() if value is not None})


def _parts(content: object, what: str) -> list[Part]:
    if not isinstance(content, list):
        return [Part("text", as_text(content, what))]
    parts = [Part("text", block) if isinstance(block, str) else _part(block) for block in content]
    for block, part in zip(content, parts, strict=True):
        if not part:
            kind = (block.get("type") or ", ".join(map(str, block))) if isinstance(block, dict) else block
            raise BadRow(f"{what} must be text, calls or results, and has a part of the kind {kind!r:.40}")
    return list(filter(None, parts))


def _is_mcp_error(content: object) -> bool:
    """An MCP server's result is often logged whole, as an object, as JSON text or as a repr."""
    return bool(_MCP_ERROR.search(str(content)))


def _result(content: Any) -> str:
    if isinstance(content, list) and content and all(part and part.kind == "text" for part in map(_part, content)):
        content = read_text(content, "a result")
    text = content if isinstance(content, str) else json.dumps(content, ensure_ascii=False, default=str)
    return "\n".join(blocks(text, "tool_response")) or text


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
