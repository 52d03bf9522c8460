"""The shapes of chat messages, tool calls and tool schemas. At run time they are plain dicts."""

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


@_keeps_other_keys
class ToolSchema(TypedDict):
    """`parameters` is a JSON Schema."""

    name: str
    description: NotRequired[str]
    parameters: NotRequired[JsonObject]
