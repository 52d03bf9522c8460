"""What vendors say about a reply or a tool's result: that it was cut short, or that it is an error."""

import re
from typing import Any

from grpo_recipes.data.files.row import Cells

_NO_ERROR = ("", "none", "null", "false", "0", "ok", "success", "no error", "n/a")
_MCP_ERROR = re.compile(r"""\bisError\\?["']?[:=] ?[Tt]rue""")
_REASON_KEYS = ("finish_reason", "finishReason", "stop_reason", "stopReason", "done_reason")
# Vendors keep adding reasons for a reply that is no answer, so the good ones are listed.
_FINISHED = (
    *("stop", "end_turn", "stop_sequence", "completed", "complete", "eos", "eos_token", "end_of_turn"),
    # No reason, as a table writes it, and Vertex AI's number for STOP.
    *("none", "null", "1"),
    *("tool_calls", "tool_call", "tool_use", "function_call"),
)
# Beside the messages, any other reason may say why the whole conversation ended.
_CUT = re.compile(r"length|max_(output_)?tokens|content_filter(ed)?|safety", re.IGNORECASE)


def unfinished_reason(message: dict[str, Any]) -> str | None:
    """The vendor's reason why a reply ended, unless the model ended it itself."""
    # LangChain keeps the reason beside the usage.
    metadata = message.get("response_metadata")
    given = metadata | message if isinstance(metadata, dict) else message
    reason = next((given[key] for key in _REASON_KEYS if given.get(key)), None)
    if not reason and given.get("status") in ("incomplete", "in_progress"):
        reason = given["status"]
    # A chat application logs its own notice of a failure as the assistant's reply.
    if not reason and marks_error(message):
        reason = "error"
    if not isinstance(reason, str | int):
        return None
    reason = str(reason)
    # Python writes a member of an enum as `FinishReason.STOP`.
    name = reason.rpartition(".")[2].lower().replace("-", "_")
    return None if name in _FINISHED else reason


def cut_reason(row: Cells) -> str | None:
    """For a flat record, which has the reason why its last reply ended in a column."""
    reasons = (str(dict.get(row, key.lower())).strip() for key in _REASON_KEYS)
    return next(filter(_CUT.fullmatch, reasons), None)


def marks_error(message: object) -> bool:
    """Anthropic's and MCP's flag, the status of Bedrock and LangChain, or an application's own `error`."""
    if not isinstance(message, dict):
        return False
    is_flagged = any(str(message.get(key)).lower() == "true" for key in ("is_error", "isError"))
    has_failed = str(message.get("status")).lower() in ("error", "failed")
    return is_flagged or has_failed or names_an_error(message.get("error"))


def names_an_error(value: object) -> bool:
    """A number may be a measurement's error, or a count."""
    if isinstance(value, str):
        return value.strip().lower() not in _NO_ERROR
    if isinstance(value, dict):
        return any(map(names_an_error, value.values())) or bool(value.get("code"))
    return value is True or (isinstance(value, list) and bool(value))


def is_mcp_error(content: object) -> bool:
    """An MCP server's result is often logged whole, as an object, as JSON text or as a repr."""
    return bool(_MCP_ERROR.search(str(content)))
