"""Turns rows into a server's messages, and its replies into the text that a model would have written."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from grpo_recipes.chat.calls import Call, as_calls, parse_reply
from grpo_recipes.chat.families import write_calls
from grpo_recipes.chat.forms import with_call_ids
from grpo_recipes.clients.chat import ChatReply
from grpo_recipes.core.example import Example
from grpo_recipes.run.run import Run

_AS_TEXT = "[The server returned this as text.]\n"


@dataclass(frozen=True)
class Turn:
    """`text` is the reply as a model would have written it. `calls` is None if the server passed on a broken one."""

    reply: ChatReply
    text: str
    calls: list[Call] | None


def read_turn(reply: ChatReply, example: Example, run: Run) -> Turn:
    given = [call["function"] for call in reply.message.get("tool_calls", ())]
    if not given:
        if example.tools and _holds_a_call(reply.words, example, run):
            return Turn(reply, _AS_TEXT + reply.words, None)
        return Turn(reply, reply.words, [])
    made: list[Any] = [{"name": function["name"], "arguments": _parsed(function["arguments"])} for function in given]
    calls = as_calls(made)
    if calls:
        written = write_calls(made, run.reward.call_syntax)
    else:
        written = f"<tool_call {json.dumps(made, ensure_ascii=False)}"
    return Turn(reply, f"{reply.words.strip()}\n{written}".lstrip(), calls)


def _holds_a_call(words: str, example: Example, run: Run) -> bool:
    reply = parse_reply(words, run.reward.call_syntax)
    listed = {tool["name"] for tool in example.tools}
    # An episode's answer may itself be JSON with a `name`.
    return "<tool_call" in reply.text or any(call.name in listed or not run.tools.use for call in reply.calls)


def as_history(turn: Turn, following: Sequence[Any]) -> list[Any]:
    message = turn.reply.message
    if not turn.calls:
        return [{name: value for name, value in message.items() if name != "tool_calls"}, *following]
    # Servers want a result for every call. Those beyond the limit share the last.
    return [message] + [
        {"role": "tool", "tool_call_id": call["id"], "content": following[min(place, len(following) - 1)]["content"]}
        for place, call in enumerate(message["tool_calls"])
    ]


def _parsed(arguments: str) -> Any:
    try:
        return json.loads(arguments)
    except (ValueError, RecursionError):
        return arguments


def _sent_call(call_id: str, function: Any) -> dict[str, Any]:
    arguments = json.dumps(function["arguments"], ensure_ascii=False)
    return {"id": call_id, "type": "function", "function": {"name": function["name"], "arguments": arguments}}


def for_server(example: Example) -> list[Any]:
    messages = with_call_ids(example.messages)
    for message in messages:
        if "tool_calls" in message:
            message["tool_calls"] = [_sent_call(call["id"], call["function"]) for call in message["tool_calls"]]
        elif message["role"] == "tool":
            message.pop("name", None)
    return messages
