"""A span in OpenTelemetry's GenAI conventions, which has one request and its response among its attributes."""

from grpo_recipes.data.files.row import Cells
from grpo_recipes.data.parsing.columns import CONVERSATIONS, REQUESTS, has_any
from grpo_recipes.data.parsing.messages import as_context
from grpo_recipes.data.parsing.values import BadRow, Unwanted, parsed, parsed_list

_INPUT, _OUTPUT = "gen_ai.input.messages", "gen_ai.output.messages"
COLUMNS, PRIORITY = ("attributes", _INPUT), 90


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
