"""Langfuse's traces and observations. Only a generation is a call to a model."""

from collections.abc import Iterable, Iterator
from typing import Any

from grpo_recipes.data.files.row import Cells, Row
from grpo_recipes.data.parsing.cells import CONVERSATIONS, REQUESTS, cell_of, has_any
from grpo_recipes.data.parsing.exchange import NO_RESPONSE, filled, find_request, find_response, traced_cells
from grpo_recipes.data.parsing.messages import is_message_list
from grpo_recipes.data.parsing.spans import attribute, read_span
from grpo_recipes.data.parsing.traces import NO_CALL_TO_A_MODEL, Step, with_errors_marked, with_failed_calls
from grpo_recipes.data.parsing.values import Unwanted, unpacked

COLUMNS = ("observations", "traceid", "starttime")
PRIORITY = 95
_TYPES = ("GENERATION", "SPAN", "EVENT", "AGENT", "TOOL", "CHAIN", "RETRIEVER", "EVALUATOR", "EMBEDDING", "GUARDRAIL")
_OF_THE_TRACE = ("sessionId", "userId", "tags")


def rows_in(rows: Iterable[Row]) -> Iterator[Row]:
    return with_failed_calls((observation for row in rows for observation in _observations(row)), _step)


def matches(row: Cells) -> bool:
    if has_any(row, *CONVERSATIONS, *REQUESTS):
        return False
    return row.get("type") in _TYPES and has_any(row, "input", "output", "traceid", "trace_id")


def rewrite(row: Cells) -> Cells:
    observation = dict(row)
    found = read_span(attribute(observation, "metadata.attributes"))
    if row["type"] != "GENERATION" or found.get("is_wrapper"):
        raise Unwanted(NO_CALL_TO_A_MODEL)
    if observation.get("level") == "ERROR":
        raise Unwanted(NO_RESPONSE)
    given, returned = row.get("input"), row.get("output")
    # Langfuse keeps the attributes of a span that it was sent, which may say more than its own input and output.
    if "input" in found and not is_message_list((find_request(given) or {}).get("messages")):
        given = found["input"]
    if "output" in found and not find_response(returned):
        returned = found["output"]
    cells = with_errors_marked(traced_cells(given, returned, {"tools": _tools(observation)} | found), row)
    session = cell_of(observation, "sessionid", "session_id") or attribute(observation, "metadata.thread_id")
    return cells | filled({"conversation_id": session or cell_of(observation, "traceid", "trace_id")})


def _observations(row: Row) -> Iterator[Row]:
    """Each observation of a trace is a row, with the trace's scores by their names."""
    listed = row.values.get("observations")
    if not (isinstance(listed, list) and listed and all(map(_is_observation, listed))):
        yield row
        return
    trace = Row.of(row.place, row.values.get("trace")).values | row.values
    shared = {name: trace.get(name.lower()) for name in _OF_THE_TRACE} | {"traceId": trace.get("id")}
    generations = [given.get("id") for given in listed if given["type"] == "GENERATION" and given.get("id")]
    for given in sorted(listed, key=lambda given: str(given.get("startTime"))):
        # Where two libraries trace one call, the inner one may have flattened the messages into a text.
        if given.get("parentObservationId") in generations and isinstance(unpacked(given.get("input")), str):
            given = given | {"type": "SPAN"}
        cells = filled(shared) | filled(given) | filled({"scores": _scores(trace.get("scores"), given.get("id"))})
        yield Row.of(f"{row.place}, observation {given.get('id')}", {"input": None} | cells)


def _step(observation: Cells) -> Step | None:
    if not matches(observation):
        return None
    is_generation = observation["type"] == "GENERATION"
    failed_call = None
    if not is_generation and observation.get("level") == "ERROR":
        failed_call = {"name": observation.get("name"), "arguments": observation.get("input")}
        failed_call |= attribute(read_span(attribute(observation, "metadata.attributes")), "call") or {}
        failed_call["error"] = cell_of(observation, "statusmessage", "status_message")
    trace = cell_of(observation, "traceid", "trace_id")
    return Step(trace, cell_of(observation, "starttime", "start_time"), is_generation, failed_call)


def _is_observation(value: object) -> bool:
    return isinstance(value, dict) and value.get("type") in _TYPES


def _scores(listed: Any, observation: object) -> Cells:
    """Those of the whole trace, and of this observation."""
    scores = {}
    for score in listed if isinstance(listed, list) else ():
        if isinstance(score, dict) and score.get("observationId") in (None, observation):
            is_a_word = score.get("dataType") in ("CATEGORICAL", "TEXT", "CORRECTION")
            scores[str(score.get("name"))] = score.get("stringValue") if is_a_word else score.get("value")
    return scores


def _tools(observation: Cells) -> object:
    for place in ("metadata.tools", "modelparameters.tools", "model_parameters.tools"):
        if attribute(observation, place):
            return attribute(observation, place)
    definitions = unpacked(cell_of(observation, "tooldefinitions", "tool_definitions"))
    if not isinstance(definitions, dict):
        return None
    specs = {name: unpacked(spec) for name, spec in definitions.items()}
    return [spec | {"name": name} for name, spec in specs.items() if isinstance(spec, dict)]
