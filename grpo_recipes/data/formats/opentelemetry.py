"""A span of a trace, and OpenTelemetry's GenAI conventions for the request and the response among its attributes."""

from collections.abc import Iterable, Iterator
from typing import Any

from grpo_recipes.data.files.row import Cells, Row
from grpo_recipes.data.parsing.cells import CONVERSATIONS, REQUESTS, has_any
from grpo_recipes.data.parsing.exchange import NO_RESPONSE, filled, traced_cells
from grpo_recipes.data.parsing.parts import Part, result_in
from grpo_recipes.data.parsing.spans import attribute, listed_attribute, read_span
from grpo_recipes.data.parsing.traces import NO_CALL_TO_A_MODEL, Step, with_errors_marked, with_failed_calls
from grpo_recipes.data.parsing.values import Unwanted, call_id_of, unpacked

_INPUT = "gen_ai.input.messages"
_FLAT = ("attributes.", "gen_ai.", "llm.", "openinference.")
_TRACE = ("trace_id", "traceid", "context.trace_id")
_FAILED = ("ERROR", "STATUS_CODE_ERROR", "2")
COLUMNS = (
    *("attributes", _INPUT, *_TRACE, "span_kind", "status_code", "attributes.openinference.span.kind"),
    *(f"attributes.llm.{side}_messages{rest}" for side in ("input", "output") for rest in ("", ".0.message.role")),
)
PRIORITY = 90


def rows_in(rows: Iterable[Row]) -> Iterator[Row]:
    return with_failed_calls(rows, _step)


def matches(row: Cells) -> bool:
    if has_any(row, *REQUESTS, *CONVERSATIONS, "text"):
        return _INPUT in row
    attributes = row.get("attributes")
    # A table has the attributes as JSON text, or in a column each.
    is_text_of_a_span = isinstance(attributes, str) and has_any(row, *_TRACE, "context", "span_id", "spanid")
    return isinstance(attributes, dict) or is_text_of_a_span or any(name.startswith(_FLAT) for name in row)


def rewrite(row: Cells) -> Cells:
    found = _read(row)
    if "input" not in found or found.get("is_wrapper"):
        raise Unwanted(NO_CALL_TO_A_MODEL)
    if _has_failed(dict(row)):
        raise Unwanted(NO_RESPONSE)
    cells = with_errors_marked(traced_cells(found["input"], found.get("output"), found), row)
    return cells | filled({"conversation_id": found.get("conversation") or _first(dict(row), _TRACE)})


def span_in(attributes: Cells) -> Cells:
    def get(name: str) -> Any:
        return attribute(attributes, f"gen_ai.{name}")

    tools = listed_attribute(attributes, "gen_ai.tool.definitions")
    # The conventions advise recording only the names, and then dataset.tools must say the rest.
    if all(isinstance(tool, dict) and tool.keys() <= {"type", "name"} for tool in tools):
        tools = listed_attribute(attributes, "llm.request.functions")
    call = {"id": get("tool.call.id"), "name": get("tool.name"), "arguments": get("tool.call.arguments")}
    first_choice = listed_attribute(attributes, "gen_ai.output.messages")[:1]
    return {
        "input": get("input.messages") or _numbered_messages(attributes, "gen_ai.prompt"),
        "output": first_choice or _numbered_messages(attributes, "gen_ai.completion"),
        "tools": tools,
        "system": unpacked(get("system_instructions")),
        "finish_reason": next(iter(listed_attribute(attributes, "gen_ai.response.finish_reasons")), None),
        "conversation": get("conversation.id"),
        "call": filled(call),
        # An agent's span repeats what the spans of its requests hold.
        "is_wrapper": get("operation.name") == "invoke_agent" or None,
    }


def part_in(block: dict[str, Any]) -> Part | None:
    match block:
        case {"type": "text", "content": str(text)}:
            return Part("text", text)
        case {"type": "tool_call", "tool_call": dict(call)}:
            return Part("call", call, call_id_of(call))
        case {"type": "tool_call", "name": name}:
            arguments = block.get("arguments", block.get("args"))
            return Part("call", {"name": name, "arguments": arguments}, call_id_of(block))
        case {"type": "tool_call_response"}:
            return Part("result", result_in(block), block.get("id"))
        # Microsoft's libraries name the class.
        case {"type": str(kind)} if kind.endswith("ReasoningContent"):
            return Part("hidden")
    return None


def _read(row: Cells) -> Cells:
    # A table of spans has a column for each attribute.
    flat = filled({name.removeprefix("attributes."): row[name] for name in list(row) if name.startswith(_FLAT)})
    return read_span(flat or unpacked(row.get("attributes")))


def _step(span: Cells) -> Step | None:
    if not matches(span):
        return None
    found = _read(span)
    call = found.get("call")
    failed_call = None
    if isinstance(call, dict) and _has_failed(span):
        failed_call = call | {"error": _first(span, ("status.message", "status.description", "status_message"))}
    started = _first(span, ("start_time", "starttime", "starttimeunixnano"))
    return Step(_first(span, _TRACE), started, "input" in found and not found.get("is_wrapper"), failed_call)


def _has_failed(span: Cells) -> bool:
    return str(_first(span, ("status.code", "status.status_code", "status_code"))).upper() in _FAILED


def _first(span: Cells, names: tuple[str, ...]) -> object:
    return next(filter(None, (attribute(span, name) for name in names)), None)


def _numbered_messages(attributes: Cells, name: str) -> list[Cells]:
    """The conventions' earlier form, which OpenLLMetry writes."""
    messages = []
    for given in listed_attribute(attributes, name):
        if isinstance(given, dict):
            own = {key: value for key, value in given.items() if "." not in key}
            calls = attribute(given, "tool_calls") or attribute(given, "function_call")
            messages.append(own | {"tool_calls": calls})
    return messages
