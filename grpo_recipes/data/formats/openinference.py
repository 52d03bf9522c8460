"""OpenInference's attributes of a span, which Arize's Phoenix stores. They number the messages, calls and tools."""

from grpo_recipes.data.files.row import Cells
from grpo_recipes.data.parsing.exchange import filled, find_response
from grpo_recipes.data.parsing.spans import attribute, listed_attribute


def span_in(attributes: Cells) -> Cells:
    kind = attribute(attributes, "openinference.span.kind")
    tools = [attribute(tool, "tool.json_schema") for tool in listed_attribute(attributes, "llm.tools")]
    call = {
        "id": attribute(attributes, "tool.id") or attribute(attributes, "tool_call.id"),
        "name": attribute(attributes, "tool.name"),
        "arguments": attribute(attributes, "input.value"),
    }
    return {
        "input": _messages(attributes, "input"),
        "output": _messages(attributes, "output"),
        "tools": tools or attribute(attributes, "llm.invocation_parameters.tools"),
        "finish_reason": attribute(attributes, "llm.finish_reason") or _reason_in_the_body(attributes),
        "conversation": attribute(attributes, "session.id"),
        "call": filled(call) if call["name"] else None,
        "is_wrapper": kind not in (None, "LLM") or None,
    }


def _messages(attributes: Cells, side: str) -> object:
    """Without numbered messages, a model's span may still have the body of its request or response."""
    messages = [_message(given) for given in listed_attribute(attributes, f"llm.{side}_messages")]
    if messages or attribute(attributes, "openinference.span.kind") != "LLM":
        return messages
    return attribute(attributes, f"{side}.value")


def _message(given: object) -> Cells:
    calls = [_call(call) for call in listed_attribute(given, "message.tool_calls")]
    name = attribute(given, "message.function_call_name")
    if name and not calls:
        calls = [{"name": name, "arguments": attribute(given, "message.function_call_arguments_json")}]
    parts = [_part(part) for part in listed_attribute(given, "message.contents")]
    role = attribute(given, "message.role")
    call_id = attribute(given, "message.tool_call_id")
    return {
        # Anthropic's results come in the user's role.
        "role": "tool" if call_id and role == "user" else role,
        "content": parts or attribute(given, "message.content"),
        "tool_calls": calls,
        "tool_call_id": call_id,
    }


def _part(given: object) -> Cells:
    kind = attribute(given, "message_content.type") or "text"
    if kind == "tool_use":
        return _call(given) | {"type": "tool_call"}
    return {"type": kind, "text": attribute(given, "message_content.text")}


def _call(given: object) -> Cells:
    return {
        "id": attribute(given, "tool_call.id"),
        "name": attribute(given, "tool_call.function.name"),
        "arguments": attribute(given, "tool_call.function.arguments"),
    }


def _reason_in_the_body(attributes: Cells) -> object:
    response = find_response(attribute(attributes, "output.value"))
    return response.finish_reason if response else None
