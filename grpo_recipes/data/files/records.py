"""Makes one row of each exchange with a model, where a log has several in a record or one in two records."""

from collections.abc import Iterable, Iterator
from typing import Any

from grpo_recipes.data.files.row import Row

_ASKS = ("body", "params")
_REPLIES = ("response", "result", "error")


def exchanges(rows: Iterable[Row]) -> Iterator[Row]:
    """The batch APIs return their replies in a file of their own, and in any order. Their rows come last."""
    requests: dict[str, Row] = {}
    replies: dict[str, Row] = {}
    for row in rows:
        if "resourcespans" in row.values:
            yield from _spans(row)
        elif "custom_id" not in row.values or _has(row, _ASKS) == _has(row, _REPLIES):
            yield row
        else:
            side = requests if _has(row, _ASKS) else replies
            key = str(row.values["custom_id"])
            if key in side:
                row = Row(row.place, {}, f"repeats the custom_id {key:.80}; read each batch from a folder of its own")
            side[key] = row
    for key in requests | replies:
        if key in requests:
            yield _exchange(key, requests[key], replies.get(key))
        else:
            yield Row(replies[key].place, {}, "is a batch's reply without its request; name a folder with both files")


def _exchange(key: str, request: Row, reply: Row | None) -> Row:
    if request.error:
        return request
    if reply and reply.error:
        return reply
    replied = reply.values if reply else {}
    return Row.of(request.place, replied | request.values | {"id": key})


def _has(row: Row, names: tuple[str, ...]) -> bool:
    if not row.values.keys().isdisjoint(("messages", "prompt", "question", "query", "request")):
        return False
    return any(isinstance(row.values.get(name), dict) for name in names)


def _spans(row: Row) -> Iterator[Row]:
    """As OpenTelemetry's collector writes them."""
    export: Any = row.values["resourcespans"]
    try:
        spans = [span for resource in export for scope in resource["scopeSpans"] for span in scope.get("spans", ())]
        found = list(map(_span, spans))
    except (AttributeError, LookupError, TypeError, ValueError, RecursionError):
        yield Row(row.place, {}, "its `resourceSpans` are not in OpenTelemetry's JSON form")
    else:
        yield from (Row.of(f"{row.place}, span {number}", span) for number, span in enumerate(found))


def _span(span: Any) -> dict[str, object]:
    about = {key: span[key] for key in ("traceId", "startTimeUnixNano", "status") if key in span}
    return about | {"id": span["spanId"], "attributes": _pairs(span.get("attributes", ()))}


def _pairs(pairs: Any) -> dict[str, object]:
    return {pair["key"]: _value(pair.get("value", {})) for pair in pairs}


def _value(typed: Any) -> object:
    if not typed:
        return None
    kind, value = next(iter(typed.items()))
    if kind == "kvlistValue":
        return _pairs(value.get("values", ()))
    if kind == "arrayValue":
        return [_value(item) for item in value.get("values", ())]
    return int(value) if kind == "intValue" else value
