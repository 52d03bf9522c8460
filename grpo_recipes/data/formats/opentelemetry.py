"""A span in OpenTelemetry's GenAI conventions, which has one request and its response among its attributes."""

from typing import Any

from grpo_recipes.data.files.row import Cells
from grpo_recipes.data.parsing.cells import CONVERSATIONS, REQUESTS, has_any
from grpo_recipes.data.parsing.messages import as_context
from grpo_recipes.data.parsing.parts import Part
from grpo_recipes.data.parsing.values import BadRow, Unwanted, parsed, parsed_list

_INPUT = "gen_ai.input.messages"
_OUTPUT = "gen_ai.output.messages"
COLUMNS = ("attributes", _INPUT)
PRIORITY = 90


def matches(row: Cells) -> bool:
    return _INPUT in row or (
        isinstance(row.get("attributes"), dict) and not has_any(row, *REQUESTS, *CONVERSATIONS, "text")
    )


def rewrite(row: Cells) -> Cells:
    found = row if _INPUT in row else parsed(row["attributes"], "`attributes`")
    assert isinstance(found, dict)
    if any(str(key).startswith(("gen_ai.prompt", "llm.input_messages")) for key in found) and _INPUT not in found:
        raise BadRow(f"has its messages in numbered attributes; record them as {_INPUT}, in the current conventions")
    # An agent's span repeats what the spans of its requests hold.
    if not (found.get(_INPUT) and found.get(_OUTPUT)) or found.get("gen_ai.operation.name") == "invoke_agent":
        raise Unwanted(f"a span that is no request with {_INPUT} and {_OUTPUT}")
    first_choice = parsed_list(found[_OUTPUT], _OUTPUT)[:1]
    if any(isinstance(reply, dict) and reply.get("finish_reason") in ("length", "error") for reply in first_choice):
        raise Unwanted("a response that was cut off")
    system = found.get("gen_ai.system_instructions")
    return {
        "messages": [*as_context(parsed_list(found[_INPUT], _INPUT)), *first_choice],
        "tools": found.get("gen_ai.tool.definitions"),
        "system": parsed(system, "the system text") if str(system).startswith("[") else system,
    }


def part_in(block: dict[str, Any]) -> Part | None:
    match block:
        case {"type": "text", "content": str(text)}:
            return Part("text", text)
        case {"type": "tool_call", "name": name}:
            return Part("call", {"name": name, "arguments": block.get("arguments", block.get("args"))}, block.get("id"))
        case {"type": "tool_call_response"}:
            # The conventions' schema has the first key, and their examples the second.
            return Part("result", block.get("response", block.get("result", "")), block.get("id"))
    return None
