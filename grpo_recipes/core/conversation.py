"""The answer of a row that is a whole logged conversation: what the logged agent did, and what came of it."""

from typing import NotRequired, TypeGuard

from pydantic import JsonValue
from typing_extensions import TypedDict

from grpo_recipes.core.messages import JsonObject


class LoggedCall(TypedDict):
    """`user_turn` counts the user's turns after the first. A call that `failed` was refused, or broke its schema."""

    name: str
    arguments: JsonObject
    user_turn: int
    result: str | None
    failed: NotRequired[bool]
    # The file says that its turn is not to be learned.
    marked: NotRequired[bool]
    writes: NotRequired[bool]


class LoggedConversation(TypedDict):
    """A replay on the live tools adds `changes` and `compared_tools`, and marks the calls that write."""

    logged_calls: list[LoggedCall]
    # The log stops before the agent's reply to the last turn.
    open_end: bool
    # The new value at each place in the state.
    changes: NotRequired[dict[str, JsonValue]]
    # The tools that write where no state shows it, so that their calls are compared.
    compared_tools: NotRequired[list[str]]


def is_conversation(answer: object) -> TypeGuard[LoggedConversation]:
    return isinstance(answer, dict) and "logged_calls" in answer


def good_calls(answer: LoggedConversation) -> list[LoggedCall]:
    return [call for call in answer["logged_calls"] if not call.get("failed")]


def logged_writes(answer: LoggedConversation) -> list[LoggedCall]:
    return [call for call in answer["logged_calls"] if call.get("writes")]
