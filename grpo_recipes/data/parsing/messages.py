"""Brings a conversation to one form: text under the roles system, user, assistant and tool, and `tool_calls`."""

import json
import re
from collections.abc import Iterator
from typing import NotRequired

from grpo_recipes.core.example import demonstration_problem
from grpo_recipes.core.messages import Message, ToolCall
from grpo_recipes.data.parsing.values import BadRow, as_call, as_text, parsed, parsed_list
from grpo_recipes.rewards.calls import parse_reply

MAX_MESSAGES = 2000
_ROLES = {
    **dict.fromkeys(("system", "developer"), "system"),
    **dict.fromkeys(("user", "human"), "user"),
    **dict.fromkeys(("assistant", "gpt", "model"), "assistant"),
    **dict.fromkeys(("function_call", "tool_call", "function-call"), "call"),
    **dict.fromkeys(("tool", "function", "observation", "tool_response", "function_response", "ipython"), "tool"),
}
_MESSAGE_LIST = re.compile(r"""\s*\[\s*\{(?=.*?["'](role|from)["']\s*:)""", re.DOTALL)
_GLAIVE_CALL = re.compile(r'\s*\{"name": "([^"]+)", "arguments": \'(.*)\'\}\s*', re.DOTALL)


class ParsedMessage(Message):
    """`error` says why an assistant turn's calls cannot be read."""

    error: NotRequired[str]


def read_messages(value: object, what: str) -> list[ParsedMessage]:
    """Assistant messages in a row become one turn."""
    listed = parsed_list(value, what)
    if len(listed) > MAX_MESSAGES:
        raise BadRow(f"has more than the limit of {MAX_MESSAGES} messages")
    messages: list[ParsedMessage] = []
    for message in map(_message, listed):
        if not (messages and message["role"] == messages[-1]["role"] == "assistant"):
            messages.append(message)
            continue
        turn = messages[-1]
        calls = turn.get("tool_calls", []) + message.get("tool_calls", [])
        text = "\n\n".join(filter(None, (turn["content"], message["content"])))
        turn |= message | {"content": text}
        if calls:
            turn["tool_calls"] = calls
    return messages


def read_demonstration(value: object) -> list[Message]:
    """One reply as text, or an episode as a list of messages, which may be JSON in a cell."""
    if value is None:
        return []
    is_episode = isinstance(value, list) or (isinstance(value, str) and _MESSAGE_LIST.match(value))
    if not is_episode:
        return [{"role": "assistant", "content": as_text(value, "`demonstration`").strip()}]
    messages = read_messages(value, "`demonstration`")
    if problem := next((m["error"] for m in messages if "error" in m), demonstration_problem(messages)):
        raise BadRow(f"`demonstration`: {problem}")
    return [*messages]


def blocks(text: str, tag: str) -> Iterator[str]:
    for piece in text.split(f"<{tag}>")[1:]:
        yield piece.partition(f"</{tag}>")[0].strip()


def _message(value: object) -> ParsedMessage:
    given = value if isinstance(value, dict) else {}
    name = given.get("role", given.get("from"))
    if (role := _ROLES.get(str(name).strip().lower())) is None:
        raise BadRow(f"a message has the unknown role {name!r:.40}")
    content = next((given[key] for key in ("content", "value") if given.get(key) is not None), "")
    if role == "tool":
        text = content if isinstance(content, str) else json.dumps(content, ensure_ascii=False, default=str)
        return {"role": role, "content": "\n".join(blocks(text, "tool_response")) or text}
    if role in ("system", "user"):
        text = as_text(content, f"a {role} message")
        # Qwen's and Hermes's logs give results to the user's role.
        if role == "user" and text.startswith("<tool_response>"):
            return {"role": "tool", "content": "\n".join(blocks(text, "tool_response"))}
        return {"role": role, "content": text}
    text = "" if role == "call" else as_text(content, "an assistant message")
    try:
        if role == "call":
            calls = parsed_list(content, "a call")
        else:
            calls = parsed_list(given.get("tool_calls") or given.get("function_call"), "`tool_calls`")
            text, calls = (text, calls) if calls else _calls_in_text(text)
        found = [ToolCall(type="function", function=as_call(call, "a call")) for call in calls]
    except BadRow as error:
        return {"role": "assistant", "content": text, "error": str(error)}
    message = ParsedMessage(role="assistant", content=text)
    return {**message, "tool_calls": found} if found else message


def _calls_in_text(text: str) -> tuple[str, list[object]]:
    thought, closed, reply = text.rpartition("</think>") if text.lstrip().startswith("<think>") else ("", "", text)
    prose, glaive, call = reply.partition("<functioncall>")
    if glaive:
        quoted = _GLAIVE_CALL.fullmatch(call)
        return prose.strip(), [{"name": quoted[1], "arguments": quoted[2]} if quoted else parsed(call, "a call")]
    if "<tool_call>" not in reply:
        return text, []
    # The reward's parser lets a string hold the tags. The plain split also reads Python's reprs.
    read = parse_reply(reply)
    if read.clean:
        calls: list[object] = [{"name": call.name, "arguments": call.arguments} for call in read.calls]
    else:
        calls = [call for block in blocks(reply, "tool_call") for call in parsed_list(block or "?", "a <tool_call>")]
    return (thought + closed + reply.partition("<tool_call>")[0]).strip(), calls
