"""What vendors say about a reply or a tool's result: that it was cut short, or that it is an error."""

import re
from typing import Any

_MCP_ERROR = re.compile(r"""\bisError\\?["']?[:=] ?[Tt]rue""")
_REASON_KEYS = ("finish_reason", "finishReason", "stop_reason", "stopReason", "done_reason")
# Vendors keep adding reasons for a reply that is no answer, so the good ones are listed.
_FINISHED = (
    *("stop", "end_turn", "stop_sequence", "completed", "complete", "eos", "eos_token", "end_of_turn"),
    # No reason, as a table writes it, and Vertex AI's number for STOP.
    *("none", "null", "1"),
    *("tool_calls", "tool_call", "tool_use", "function_call"),
)


def unfinished_reason(message: dict[str, Any]) -> str | None:
    """The vendor's reason why a reply ended, unless the model ended it itself."""
    # LangChain keeps the reason beside the usage.
    metadata = message.get("response_metadata")
    given = metadata | message if isinstance(metadata, dict) else message
    reason = next((given[key] for key in _REASON_KEYS if given.get(key)), None)
    if not reason and given.get("status") in ("incomplete", "in_progress", "failed"):
        reason = given["status"]
    if not isinstance(reason, str | int):
        return None
    reason = str(reason)
    # Python writes a member of an enum as `FinishReason.STOP`.
    name = reason.rpartition(".")[2].lower().replace("-", "_")
    return None if name in _FINISHED else reason


def marks_error(result: object) -> bool:
    """Anthropic's and MCP's flag, or the status of Bedrock and LangChain."""
    if not isinstance(result, dict):
        return False
    is_flagged = result.get("is_error") is True or result.get("isError") is True
    return is_flagged or str(result.get("status")).lower() == "error"


def is_mcp_error(content: object) -> bool:
    """An MCP server's result is often logged whole, as an object, as JSON text or as a repr."""
    return bool(_MCP_ERROR.search(str(content)))
