"""Rows with a request, and a JSON Schema or an XSD that the reply must be valid against."""

import functools
import json
from pathlib import Path

from grpo_recipes.data.files.row import Cells
from grpo_recipes.data.parsing.cells import cell_of, has_any
from grpo_recipes.data.parsing.values import BadRow, Unwanted, check_storable, first_of, parsed
from grpo_recipes.data.tasks import QUESTIONS, Problem, required_text
from grpo_recipes.rewards.bounded.pool import LimitExceeded, call

COLUMNS = ("schema", "json_schema", "xsd")
PRIORITY = 30
_INSPECT_SECONDS = 10
_EMPTY_PASSES = "An empty value passes the schema, so saying nothing earns the full reward"


def matches(row: Cells) -> bool:
    return has_any(row, *COLUMNS)


def read(row: Cells, folder: Path) -> Problem:
    column = first_of(row, *COLUMNS)
    if not column:
        raise BadRow("has no `schema`")
    cell = row[column]
    is_xsd = isinstance(cell, str) and cell.lstrip().startswith("<")
    kind = "xsd" if is_xsd else "json_schema"
    schema = str(cell).strip() if is_xsd else parsed(cell, f"`{column}`")
    answer = {kind: schema}
    check_storable(answer)
    text = str(schema) if is_xsd else json.dumps(schema, ensure_ascii=False)
    found = _inspect(kind, text)
    if "error" in found:
        raise BadRow(f"its schema cannot be used: {found['error']}", "unusable schema")
    example = cell_of(row, "example", "answer")
    if example is not None:
        answer["example"] = example if isinstance(example, str) else json.dumps(example)
        if _breaks(kind, text, str(answer["example"])):
            raise Unwanted("example breaks its schema")
    return Problem(
        question=required_text(row, *QUESTIONS),
        answer=answer,
        instruction=f"Reply with {'XML' if is_xsd else 'JSON'} that is valid against this schema:",
        context=text,
        warning=_EMPTY_PASSES if found["empty"] and example is None else None,
    )


def _breaks(kind: str, schema: str, example: str) -> bool:
    """A reply could then not both be valid and have the example's values."""
    try:
        return bool(call("schemas", "count_errors", kind, schema, example, seconds=_INSPECT_SECONDS))
    except LimitExceeded:
        return True


@functools.lru_cache(maxsize=1024)
def _inspect(kind: str, schema: str) -> dict[str, str | None]:
    try:
        return call("schemas", "inspect", kind, schema, seconds=_INSPECT_SECONDS)
    except LimitExceeded:
        return {"error": "it takes too long to read, or refers to itself without end"}
