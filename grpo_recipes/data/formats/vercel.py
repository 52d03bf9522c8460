"""Vercel's AI SDK: the messages that it sends to a model, those that it saves for its UI, and its spans."""

from collections.abc import Iterator
from typing import Any

from grpo_recipes.data.files.row import Cells
from grpo_recipes.data.parsing.exchange import filled
from grpo_recipes.data.parsing.parts import Part, result_in
from grpo_recipes.data.parsing.signals import marks_error
from grpo_recipes.data.parsing.spans import attribute, listed_attribute

_ERRORS = ("error-text", "error-json", "execution-denied")
_FOR_THE_UI = ("data-", "source", "tool-approval-", "redacted-reasoning", "step-start")


def part_in(block: dict[str, Any]) -> Part | None:
    call_id = block.get("toolCallId")
    match block:
        case {"type": "tool-call", "toolName": name}:
            return Part("call", {"name": name, "arguments": block.get("input", block.get("args"))}, call_id)
        case {"type": "tool-result", "output": {"type": str(kind)} as output} if kind in _ERRORS or "value" in output:
            return Part("result", output.get("value", output.get("reason", "Denied.")), call_id, kind in _ERRORS)
        case {"type": "tool-result"}:
            return Part("result", result_in(block), call_id, marks_error(block))
        case {"type": str(kind)} if kind.startswith(_FOR_THE_UI):
            return Part("hidden")
    return None


def messages_in(listed: list[Any]) -> list[object] | None:
    """A message for the UI has all steps of a reply, and each call has its result."""
    if not any(map(_is_for_the_ui, listed)):
        return None
    messages: list[object] = []
    for number, given in enumerate(listed, start=1):
        if not _is_for_the_ui(given):
            messages.append(given)
            continue
        for step in _steps(given.get("parts") or _parts_of(given, is_last=number == len(listed))):
            messages += _step_messages(step, given.get("weight"))
    return messages


def span_in(attributes: Cells) -> Cells:
    def get(name: str) -> Any:
        return attribute(attributes, f"ai.{name}")

    operation = str(get("operationId"))
    reply = filled({"content": get("response.text"), "tool_calls": get("response.toolCalls")})
    return {
        "input": listed_attribute(attributes, "ai.prompt.messages") if ".do" in operation else None,
        "output": [{"role": "assistant"} | reply] if reply else None,
        "tools": listed_attribute(attributes, "ai.prompt.tools"),
        "finish_reason": get("response.finishReason"),
        "call": filled({"id": get("toolCall.id"), "name": get("toolCall.name"), "arguments": get("toolCall.args")}),
        # The calls to the provider are the spans within, such as ai.generateText.doGenerate.
        "is_wrapper": (operation.startswith("ai.") and ".do" not in operation) or None,
    }


def _is_for_the_ui(message: object) -> bool:
    match message:
        case {"role": "assistant", "parts": [_, *_] as parts}:
            return any(map(_invocation, parts))
        case {"role": "assistant", "toolInvocations": [_, *_] as calls}:
            return all(isinstance(call, dict) for call in calls)
    return False


def _invocation(part: Any) -> dict[str, Any] | None:
    match part:
        case {"type": "tool-invocation", "toolInvocation": dict(call)}:
            return call
        case {"type": "dynamic-tool"}:
            return dict(part)
        case {"type": str(kind), "state": _, "toolCallId": _} if kind.startswith("tool-"):
            return dict(part) | {"toolName": kind.removeprefix("tool-")}
    return None


def _parts_of(message: dict[str, Any], is_last: bool) -> list[Cells]:
    """For a message from before there were parts. Its words go where the SDK puts them."""
    calls: list[Cells] = [{"type": "tool-invocation", "toolInvocation": call} for call in message["toolInvocations"]]
    words: list[Cells] = [{"type": "text", "text": message["content"]}] if message.get("content") else []
    return words + calls if is_last else calls + words


def _steps(parts: list[Any]) -> Iterator[list[Any]]:
    """A step's calls end at the next mark, at words, or at a call with another step's number."""
    step: list[Any] = []
    last_call = None
    for part in parts:
        call = _invocation(part)
        starts_anew = isinstance(part, dict) and part.get("type") in ("step-start", "text")
        if last_call and (starts_anew or (call and call.get("step") != last_call.get("step"))):
            yield step
            step = []
            last_call = None
        step.append(part)
        last_call = call or last_call
    yield step


def _step_messages(step: list[Any], weight: object) -> list[Cells]:
    turn: Cells = {"role": "assistant", "content": [part for part in step if not _invocation(part)], "weight": weight}
    calls = []
    results: list[Cells] = []
    for given in filter(None, map(_invocation, step)):
        call_id = given.get("toolCallId")
        state = given.get("state")
        calls.append({"id": call_id, "name": given.get("toolName"), "arguments": given.get("input", given.get("args"))})
        result = {"role": "tool", "tool_call_id": call_id}
        if state in ("input-streaming", "partial-call"):
            turn["finish_reason"] = state
        elif state in ("output-error", "output-denied"):
            results.append(result | {"content": given.get("errorText", "Denied."), "is_error": True})
        elif "output" in given or "result" in given:
            results.append(result | {"content": given.get("output", given.get("result"))})
    return [turn | {"tool_calls": calls}, *results]
