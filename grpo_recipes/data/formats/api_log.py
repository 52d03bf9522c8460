"""A request to a vendor's API, alone or with its response, as gateways, batch jobs and tuning files keep them."""

from collections.abc import Callable
from typing import Any

from grpo_recipes.data.discovery import read_piece
from grpo_recipes.data.files.row import Cells, column_name
from grpo_recipes.data.parsing.cells import ANSWERS, ends_with_reply, has_any
from grpo_recipes.data.parsing.messages import as_context, is_message_list
from grpo_recipes.data.parsing.parts import Response
from grpo_recipes.data.parsing.values import BadRow, Unwanted, parsed, parsed_list

_REQUESTS = ("request", "request_body", "body", "params", "modelinput", "responses_create_params", "input")
_RESPONSES = ("response", "response_body", "result", "modeloutput", "output")
_ENVELOPES = ("body", "inputBodyJson", "outputBodyJson", "message", "json")
_CUT_OFF = ("length", "max_tokens", "incomplete")
COLUMNS = (*_REQUESTS, *_RESPONSES, "choices", "candidates", "contents", "toolconfig")
PRIORITY = 80


def matches(row: Cells) -> bool:
    if not has_any(row, *COLUMNS):
        return False
    if "messages" not in row or "toolconfig" in row:
        return not has_any(row, "prompt", "question", "query") and _request(row) is not None
    return not (ends_with_reply(row) or has_any(row, *ANSWERS)) and _response(row) is not None


def rewrite(row: Cells) -> Cells:
    cells = {name: cell for name, cell in (_request(row) or {}).items() if cell}
    if has_any(row, *ANSWERS):
        return cells
    response = _response(row)
    if not response:
        if "custom_id" in row or any(not isinstance(dict.get(row, name, ""), str) for name in _RESPONSES):
            raise Unwanted("a request that failed, or has no response")
        return cells
    if str(response.finish_reason).lower() in _CUT_OFF:
        raise Unwanted("a response that was cut off")
    # Earlier turns were the responses to earlier requests, which have rows of their own.
    return cells | {"messages": [*as_context(parsed_list(cells.get("messages"), "the request")), *response.turns()]}


def _request(row: Cells) -> Cells | None:
    def read(body: dict[str, Any]) -> Cells | None:
        return read_piece("request_in", {column_name(key): value for key, value in body.items()})

    # Within a request, plain text in `input` cannot be a table's column, also if no model is named.
    found = _within(row, _REQUESTS, lambda body: read({"model": None} | body))
    return found or read_piece("request_in", row)


def _response(row: Cells) -> Response | None:
    found = _within(row, _RESPONSES, lambda body: read_piece("response_in", body))
    if found:
        return found
    if is_message_list(dict.get(row, "output")):
        return Response(parsed_list(row["output"], "`output`"))
    return read_piece("response_in", row)


def _within(row: Cells, columns: tuple[str, ...], read: Callable[[dict[str, Any]], Any]) -> Any:
    for name in columns:
        body = _object(dict.get(row, name))
        while body:
            found = read(body)
            if found is not None:
                row.get(name)  # Only now does the column count as read.
                return found
            body = next(filter(None, (_object(body.get(key)) for key in _ENVELOPES)), None)
    return None


def _object(cell: object) -> dict[str, Any] | None:
    try:
        value = parsed(cell, "a cell") if isinstance(cell, str) and cell.lstrip().startswith("{") else cell
    except BadRow:
        return None
    return value if isinstance(value, dict) else None
