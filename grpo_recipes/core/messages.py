"""The shapes of chat messages, tool calls and tool schemas. At run time they are plain dicts."""

import json
from typing import Any, Literal, NotRequired

from pydantic import ConfigDict, JsonValue, with_config
from typing_extensions import TypedDict

JsonObject = dict[str, JsonValue]
# A user's own dataset may add keys for its chat template or its reward, and validation must not drop them.
_keeps_other_keys = with_config(ConfigDict(extra="allow"))


@_keeps_other_keys
class FunctionCall(TypedDict):
    """In an answer of BFCL's, `allowed` lists the values that are right for each argument."""

    name: str
    arguments: JsonObject
    allowed: NotRequired[dict[str, list[JsonValue]]]


@_keeps_other_keys
class ToolCall(TypedDict):
    type: Literal["function"]
    function: FunctionCall


@_keeps_other_keys
class Message(TypedDict):
    role: str
    content: str
    tool_calls: NotRequired[list[ToolCall]]
    # In a tool's result, the tool.
    name: NotRequired[Any]
    # In a demonstration, 0 marks a reply that the model reads and does not learn.
    weight: NotRequired[Any]


@_keeps_other_keys
class ToolSchema(TypedDict):
    """`parameters` is a JSON Schema."""

    name: str
    description: NotRequired[str]
    parameters: NotRequired[JsonObject]


class UserTurn(TypedDict):
    """What the user says next in an episode. The model may call its `tools` from then on."""

    content: str
    tools: NotRequired[list[ToolSchema]]


def user_message(turn: UserTurn) -> Message:
    """The prompt cannot change any more, so new tools are listed in the message."""
    listed = [json.dumps(tool, ensure_ascii=False) for tool in turn.get("tools", ())]
    return {"role": "user", "content": "\n".join([*listed, turn["content"]])}
