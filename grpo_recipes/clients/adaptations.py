"""Changes to a request that some servers insist on. Each is made only after a server has refused the request.

A model that was exported from a run thus gets exactly the tools and the sampling that its report was made with.
"""

import functools
import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from grpo_recipes.clients.strict_tools import make_tools_strict


@dataclass(frozen=True)
class Adaptation:
    """`cue` is a pattern for the refusals that call for it. A `note` tells people how it affects their results."""

    cue: str
    change: Callable[[dict[str, Any]], None]
    note: str = ""

    def answers(self, refusal: str) -> bool:
        return bool(re.search(self.cue, refusal, re.IGNORECASE))


def _leave_out(field: str, request: dict[str, Any]) -> None:
    request.pop(field, None)


def _rename_max_tokens(request: dict[str, Any]) -> None:
    if "max_tokens" in request:
        request["max_completion_tokens"] = request.pop("max_tokens")


def _add_thought_signatures(request: dict[str, Any]) -> None:
    """Gemini takes this value for calls that it did not make itself, such as those in a row's conversation."""
    for message in request["messages"]:
        for call in message.get("tool_calls", ())[:1]:
            call.setdefault("extra_content", {"google": {"thought_signature": "skip_thought_signature_validator"}})


def _add_empty_reasoning(request: dict[str, Any]) -> None:
    for message in request["messages"]:
        if message["role"] == "assistant":
            message.setdefault("reasoning_content", "")


def _optional(field: str, note: str = "") -> Adaptation:
    return Adaptation(rf"\b{field}\b", functools.partial(_leave_out, field), note)


STRICT_TOOLS = Adaptation(
    "tool|function|schema|name|items",
    make_tools_strict,
    "The server refuses the tools as the rows have them, so it got the names and schemas that OpenAI takes.",
)
# They are tried in this order. The tools come first, since a refusal of them may quote a parameter such as
# `temperature`.
ADAPTATIONS = (
    Adaptation("thought_signature", _add_thought_signatures),
    Adaptation("reasoning_content", _add_empty_reasoning),
    _optional("parallel_tool_calls"),
    STRICT_TOOLS,
    Adaptation(
        r"response.?format|json.?schema|grammar",
        functools.partial(_leave_out, "response_format"),
        "The server refuses `response_format`, so nothing holds its replies to the form that they are asked for.",
    ),
    Adaptation(r"\bmax_tokens\b", _rename_max_tokens),
    _optional("temperature", "The server refuses `temperature`, so its answers may differ from one time to the next."),
    _optional("top_p"),
)
