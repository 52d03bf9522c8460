"""A request to a vendor's API, alone or with its response, as gateways, batch jobs and tuning files keep them."""

from collections.abc import Callable
from typing import Any

from grpo_recipes.data.discovery import read_piece
from grpo_recipes.data.files.row import Cells
from grpo_recipes.data.parsing.cells import ANSWERS, REQUESTS, ends_with_reply, has_any
from grpo_recipes.data.parsing.exchange import NO_RESPONSE, exchange_cells, filled, find_request, find_response
from grpo_recipes.data.parsing.messages import is_message_list
from grpo_recipes.data.parsing.parts import Response
from grpo_recipes.data.parsing.values import Unwanted, first_of, unpacked

_REQUESTS = ("request", "request_body", "body", "params", "modelinput", "responses_create_params", "input", "inputs")
_RESPONSES = ("response", "response_body", "result", "modeloutput", "output", "outputs")
COLUMNS = (*_REQUESTS, *_RESPONSES, "choices", "candidates", "contents", "toolconfig")
PRIORITY = 80


def matches(row: Cells) -> bool:
    if _holds_a_request(row):
        return True
    if not has_any(row, *COLUMNS):
        return False
    if "messages" not in row or "toolconfig" in row:
        return not first_of(row, *REQUESTS) and _request(row) is not None
    return not (ends_with_reply(row) or has_any(row, *ANSWERS)) and _response(row) is not None


def rewrite(row: Cells) -> Cells:
    cells = filled(_request(row) or {})
    if has_any(row, *ANSWERS):
        return cells
    response = _response(row)
    if response:
        return exchange_cells(cells, response)
    if "custom_id" in row or any(not isinstance(unpacked(dict.get(row, name, "")), str) for name in _RESPONSES):
        _refuse_unless_an_answer(row)
    return cells


def _refuse_unless_an_answer(row: Cells) -> None:
    """JSON that is no API's response may be the answer itself, such as calls or extracted fields."""
    cell = dict.get(row, first_of(row, *_RESPONSES) or "")
    value = unpacked(cell)
    is_a_failure = isinstance(value, dict) and not value.keys().isdisjoint(("error", "choices", "candidates", "status"))
    if is_a_failure or not isinstance(cell, str):
        raise Unwanted(NO_RESPONSE)


def _holds_a_request(row: Cells) -> bool:
    """Whether a whole request's body is logged as the prompt."""
    body = unpacked(dict.get(row, first_of(row, *REQUESTS) or ""))
    return isinstance(body, dict) and is_message_list(body.get("messages") or body.get("contents"))


def _request(row: Cells) -> Cells | None:
    if _holds_a_request(row):
        return _within(row, REQUESTS, find_request)
    # Messages in `input` may have their tools and instructions in the row's other columns.
    bodies = tuple(name for name in _REQUESTS if name != "input" or not is_message_list(dict.get(row, name)))
    return _within(row, bodies, find_request) or read_piece("request_in", row)


def _response(row: Cells) -> Response | None:
    found = _within(row, _RESPONSES, find_response)
    # Looking must not count as reading, since `output` may be the answer.
    if found or not read_piece("response_in", dict(row)):
        return found
    return read_piece("response_in", row)


def _within(row: Cells, columns: tuple[str, ...], find: Callable[[object], Any]) -> Any:
    for name in columns:
        found = find(dict.get(row, name))
        if found is not None:
            row.get(name)  # Only now does the column count as read.
            return found
    return None
