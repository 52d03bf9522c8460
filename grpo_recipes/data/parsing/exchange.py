"""Reads one request to a model and its response, in the form of any API and in whatever a log wraps them."""

from collections.abc import Iterator
from typing import Any

from grpo_recipes.data.discovery import read_piece
from grpo_recipes.data.files.row import Cells, column_name
from grpo_recipes.data.parsing.content import part_of
from grpo_recipes.data.parsing.messages import as_context, is_message_list, message_list, role_of
from grpo_recipes.data.parsing.parts import Response
from grpo_recipes.data.parsing.text_calls import is_call
from grpo_recipes.data.parsing.tools import is_tool
from grpo_recipes.data.parsing.values import BadRow, Unwanted, is_empty, unpacked

NO_RESPONSE = "a request that failed, or has no response"
_ENVELOPES = ("body", "inputBodyJson", "outputBodyJson", "message", "json", "kwargs", "output")


def find_request(cell: object) -> Cells | None:
    """The cells `messages`, `tools` and `system`, from a request's body or from its messages alone."""
    value = unpacked(cell)
    if is_message_list(value):
        return {"messages": value}
    for body in _bodies(value):
        # Within a request, plain text in `input` cannot be a table's column, also if no model is named.
        found = read_piece("request_in", {"model": None} | {column_name(key): body[key] for key in body})
        if found is not None:
            return found
    return {"messages": [value]} if role_of(value) == "user" else None


def find_response(cell: object) -> Response | None:
    value = unpacked(cell)
    events = value.get("outputBodyJson") if isinstance(value, dict) else value
    if isinstance(events, list) and events and all(isinstance(event, dict) for event in events):
        streamed = read_piece("stream_in", events)
        if streamed:
            return streamed
    if isinstance(value, list) and value and (is_message_list(value) or _is_an_item(value[0])):
        return Response(message_list(value, "the response"))
    for body in _bodies(value):
        found = read_piece("response_in", body)
        if found is not None:
            return found
        # The state of an agent.
        if is_message_list(body.get("messages")):
            return Response(message_list(body["messages"], "the response"))
    return None


def exchange_cells(request: Cells, response: Response) -> Cells:
    """The conversation up to the response. Its earlier turns are context, since they have records of their own."""
    given = message_list(request.get("messages"), "the request")
    # Langfuse's handler for LangChain appends each tool's definition as a message.
    definitions = [m["content"] for m in given if isinstance(m, dict) and _defines_a_tool(m)]
    asked = [m for m in given if not (isinstance(m, dict) and _defines_a_tool(m))]
    turns = message_list(response.turns(), "the response")
    # An agent's output is its whole state, with the request at its start.
    is_whole = bool(turns) and role_of(turns[0]) in ("system", "user")
    cells = {"tools": definitions} | filled(response.echoed) | filled(request)
    return filled(cells | {"messages": turns if is_whole else [*as_context(asked), *turns]})


def traced_cells(given: object, returned: object, known: Cells) -> Cells:
    """For a record that is known to be a model's call, in which plain text is the request or the reply.

    `known` has what the trace keeps beside them: `tools`, `system` and `finish_reason`.
    """
    if is_empty(given):
        raise Unwanted("a model's call whose messages were not recorded")
    if is_empty(returned):
        raise Unwanted(NO_RESPONSE)
    request = find_request(given)
    if not request and not isinstance(unpacked(given), str):
        raise BadRow("the input of a model's call is neither messages nor the request of an API that is known")
    response = find_response(returned) or _bare_response(returned)
    reason = response.finish_reason or known.get("finish_reason")
    beside = filled({name: known.get(name) for name in ("tools", "system")})
    request = beside | filled(request or {"messages": [{"role": "user", "content": given}]})
    cells = exchange_cells(request, Response(response.messages, reason, response.echoed))
    messages = message_list(cells.get("messages"), "the request")
    if role_of(next((turn for turn in messages if role_of(turn) not in ("system", "user")), None)) == "tool":
        raise Unwanted("a model's call whose record has a result, and not the call before it")
    return cells


def filled(cells: Cells) -> Cells:
    return {name: cell for name, cell in cells.items() if not is_empty(cell)}


def _bare_response(returned: object) -> Response:
    value = unpacked(returned)
    if isinstance(value, list) and all(map(is_call, value)):
        return Response([{"role": "assistant", "tool_calls": value}])
    if isinstance(value, dict) and not value.keys().isdisjoint(("content", "tool_calls")):
        return Response([{"role": "assistant"} | value])
    if isinstance(value, dict) and value.get("error"):
        raise Unwanted(NO_RESPONSE)
    if not isinstance(returned, str | list):
        raise BadRow("the output of a model's call is neither a message nor the response of an API that is known")
    return Response([{"role": "assistant", "content": returned}])


def _bodies(value: object) -> Iterator[dict[str, Any]]:
    while isinstance(value, dict):
        yield value
        inner = (unpacked(value.get(key)) for key in _ENVELOPES)
        value = next((body for body in inner if isinstance(body, dict)), None)


def _is_an_item(value: object) -> bool:
    """Of the Responses API, which has calls and thinking beside the messages."""
    return isinstance(value, dict) and value.get("type") in ("function_call", "reasoning") and bool(part_of(value))


def _defines_a_tool(message: dict[str, Any]) -> bool:
    return message.get("role") == "tool" and not message.get("tool_call_id") and is_tool(message.get("content"))
