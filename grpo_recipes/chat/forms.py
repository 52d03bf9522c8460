"""The two forms in which earlier calls and their results go to a chat template."""

from collections.abc import Sequence
from typing import Any

from grpo_recipes.chat.families import Syntax, write_calls
from grpo_recipes.core.messages import FunctionCall, Message, ToolSchema


def calls_in(message: Message) -> list[FunctionCall]:
    return [call.get("function", call) for call in message.get("tool_calls") or ()]


def calling(calls: Sequence[FunctionCall], words: str = "") -> Message:
    made = [FunctionCall(name=call["name"], arguments=call.get("arguments", {})) for call in calls]
    return Message(role="assistant", content=words, tool_calls=[{"type": "function", "function": c} for c in made])


def as_plain_text(messages: Sequence[Message], syntax: Syntax, respelled: bool = False) -> list[Message]:
    """Writes earlier calls and their results into the text, since many templates drop both."""
    plain: list[Message] = []
    for previous, message in zip([None, *messages], messages, strict=False):
        role, text = message["role"], message["content"]
        calls = calls_in(message)
        if calls:
            plain.append({"role": role, "content": f"{text}\n{write_calls(calls, syntax, respelled)}".lstrip()})
        elif role != "tool":
            plain.append(message)
        elif previous and previous["role"] == "tool":
            plain[-1]["content"] += f"\n<tool_response>\n{text}\n</tool_response>"
        else:
            plain.append({"role": "user", "content": f"<tool_response>\n{text}\n</tool_response>"})
    return plain


def with_call_ids(messages: Sequence[Message]) -> list[Any]:
    """As a client sends them: each result names its call. Mistral's templates want ids of nine characters."""
    linked: list[Any] = []
    waiting: list[Any] = []
    count = 0
    for message in messages:
        calls = calling(calls_in(message))["tool_calls"]
        if calls:
            made = [{"id": f"call{number:05d}", **call} for number, call in enumerate(calls, start=count)]
            linked.append({**message, "tool_calls": made})
            waiting = list(made)
            count += len(made)
        elif message["role"] == "tool" and waiting:
            call = waiting.pop(0) if len(waiting) > 1 else waiting[0]
            linked.append({"name": call["function"]["name"], **message, "tool_call_id": call["id"]})
        else:
            linked.append({key: value for key, value in message.items() if key != "tool_calls"})
    return linked


def as_functions(tools: Sequence[ToolSchema]) -> list[Any]:
    return [{"type": "function", "function": tool} for tool in tools]
