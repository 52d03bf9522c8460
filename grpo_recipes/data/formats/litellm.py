"""LiteLLM's standard logging payload, which its callbacks write, and the rows of its proxy's spend logs."""

from grpo_recipes.data.files.row import Cells
from grpo_recipes.data.parsing.cells import has_any
from grpo_recipes.data.parsing.exchange import NO_RESPONSE, traced_cells
from grpo_recipes.data.parsing.spans import attribute
from grpo_recipes.data.parsing.values import BadRow, Unwanted, is_empty, unpacked

COLUMNS = ("call_type", "model_parameters", "proxy_server_request")
PRIORITY = 95
_CHATS = ("completion", "responses", "anthropic_messages", "generate_content", "pass_through")
# What LiteLLM writes in place of text, and the setting that keeps the text.
_REMOVED = {
    "redacted-by-litellm": "redacted its messages; log them with turn_off_message_logging: false",
    "litellm_truncated": "truncated a text in it; raise MAX_STRING_LENGTH_PROMPT_IN_DB where it logs",
}


def matches(row: Cells) -> bool:
    return {"call_type", "response"} <= row.keys() and has_any(row, "model_parameters", "proxy_server_request", "spend")


def rewrite(row: Cells) -> Cells:
    record = dict(row)
    if record.get("status") == "failure":
        raise Unwanted(NO_RESPONSE)
    if not any(kind in str(record["call_type"]) for kind in _CHATS):
        raise Unwanted("a request that is no chat, such as for embeddings")
    messages = unpacked(row.get("messages"))
    body = unpacked(row.get("proxy_server_request"))
    request = messages if is_empty(body) else body
    if is_empty(request):
        raise BadRow("LiteLLM has not stored its messages; log them with store_prompts_in_spend_logs: true")
    text = str([request, row["response"]])
    for mark, problem in _REMOVED.items():
        if mark in text:
            raise BadRow(f"LiteLLM has {problem}")
    settings = row.get("model_parameters")
    tools = attribute(settings, "tools") or attribute(settings, "functions")
    return traced_cells(request, row["response"], {"tools": tools, "system": attribute(settings, "instructions")})
