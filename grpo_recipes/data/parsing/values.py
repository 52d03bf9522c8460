"""Reads cells, tools and calls, whether they are stored as objects, as JSON or as Python's reprs."""

import ast
import json
import re
import warnings
from typing import Any

from grpo_recipes.core.messages import FunctionCall
from grpo_recipes.data.files.row import MAX_DEPTH, MAX_ROW_CHARACTERS, TOO_DEEP, Cells

# Python's own parser needs about a hundred times a text's size.
_LONGEST_REPR = 500_000
_NAME_KEYS = ("name", "tool", "tool_name", "toolName", "function", "function_name", "api_name", "action", "method")
ARGUMENT_KEYS = (
    *("arguments", "parameters", "args", "input", "params", "kwargs"),
    *("tool_input", "action_input", "tool_arguments", "tool_args", "function_arguments"),
)
_CALL_IDS = ("id", "call_id", "tool_call_id", "toolCallId")
_ABOUT_A_CALL = {*_NAME_KEYS, *_CALL_IDS, "type", "index", "status", "jsonrpc", "thought"}
_OPENS_A_VALUE = re.compile(r'\s*"?[\[{]')
_ENCODER = json.JSONEncoder(ensure_ascii=False, allow_nan=False)


class BadRow(Exception):
    """`reason` is the few words that rows are counted by."""

    def __init__(self, detail: str, reason: str = "malformed row") -> None:
        super().__init__(detail)
        self.reason = reason


class Unwanted(Exception):
    """A sound row that has nothing to teach. The message is the few words that such rows are counted by."""


class WrittenArguments(dict[str, Any]):
    """Arguments that were stored as text, so that no table can have filled in their nulls."""


def is_blank(value: object) -> bool:
    # Data frames write a missing value as NaN.
    return value is None or value != value or (isinstance(value, str) and not value.strip())


def is_empty(value: object) -> bool:
    return is_blank(value) or value in ([], {})


def first_of(values: Cells, *names: str) -> str | None:
    """The first of these columns that is not blank."""
    for name in names:
        # Looking does not count as reading, for a row that notes what is read.
        if name in values and not is_blank(dict.get(values, name)):
            return name
    return None


def parsed(value: object, what: str) -> object:
    """A nested value. Exports often encode one twice."""
    for _ in range(2):
        if not isinstance(value, str):
            break
        try:
            value = json.loads(value, strict=False)
        except RecursionError:
            raise BadRow(f"{what} is {TOO_DEEP}") from None
        except ValueError:
            value = _python_literal(value, what)
    return value


def unpacked(value: object) -> Any:
    """The list or object that a text holds, or else the value as it is."""
    if not (isinstance(value, str) and _OPENS_A_VALUE.match(value)):
        return value
    try:
        found = parsed(value, "a cell")
    except BadRow:
        return value
    return found if isinstance(found, list | dict) else value


def parsed_list(value: object, what: str) -> list[object]:
    value = [] if is_blank(value) else parsed(value, what)
    if not isinstance(value, list | dict):
        raise BadRow(f"{what} must be a list")
    return [parsed(item, what) for item in value] if isinstance(value, list) else [value]


def as_text(value: object, what: str) -> str:
    """Chat exports may hold a list of parts."""
    if isinstance(value, list) and all(isinstance(part, dict) and isinstance(part.get("text"), str) for part in value):
        return "\n".join(part["text"] for part in value)
    if not isinstance(value, str):
        raise BadRow(f"{what} must be text")
    return value


def as_call(value: object, what: str) -> FunctionCall:
    call = parsed(value, what)
    inner = call.get("function") if isinstance(call, dict) else None
    if isinstance(inner, dict) or (isinstance(inner, str) and inner.lstrip().startswith("{")):
        call = parsed(inner, what)
    name = call.get(first_of(call, *_NAME_KEYS)) if isinstance(call, dict) else None
    if not (isinstance(call, dict) and isinstance(name, str)):
        raise BadRow(f"{what} must hold calls with a `name` and `arguments`")
    given = call.get(first_of(call, *ARGUMENT_KEYS))
    if given is None:
        unknown = first_of(call, *(key for key in call if key not in _ABOUT_A_CALL))
        if unknown:
            raise BadRow(
                f"a call in {what} has `{unknown}` and no `arguments`; put the tool's arguments under that name"
            )
        given = {}
    arguments = parsed(given, f"the arguments in {what}")
    if not isinstance(arguments, dict):
        raise BadRow(f"the arguments in {what} must be an object")
    return {"name": name.strip(), "arguments": WrittenArguments(arguments) if isinstance(given, str) else arguments}


def call_id_of(call: object) -> object:
    return call.get(first_of(call, *_CALL_IDS)) if isinstance(call, dict) else None


def check_storable(value: object) -> None:
    """It must survive JSON and a tokenizer, and stay within the nesting limit."""
    try:
        text = _ENCODER.encode(value)
        text.encode()
    except UnicodeEncodeError:
        raise BadRow("holds half of a surrogate pair, which no tokenizer reads") from None
    except RecursionError:
        raise BadRow(f"is {TOO_DEEP}") from None
    except (TypeError, ValueError) as error:
        raise BadRow(f"holds a value that JSON does not have ({error})") from None
    if len(text) > MAX_ROW_CHARACTERS:
        raise BadRow(f"is larger than the limit of {MAX_ROW_CHARACTERS:,} characters")
    level = [value] if isinstance(value, dict | list) and text.count("[") + text.count("{") > MAX_DEPTH else []
    for _ in range(MAX_DEPTH + 1):
        if not level:
            return
        children = (child for parent in level for child in (parent.values() if isinstance(parent, dict) else parent))
        level = [child for child in children if isinstance(child, dict | list)]
    raise BadRow(f"is {TOO_DEEP}")


def _python_literal(text: str, what: str) -> object:
    try:
        with warnings.catch_warnings(action="ignore"):
            if len(text) <= _LONGEST_REPR:
                # Through JSON, so that tuples become lists.
                return json.loads(json.dumps(ast.literal_eval(text.strip())))
    except (ValueError, SyntaxError, TypeError, MemoryError, RecursionError):
        pass
    curly = ", and has typographic quotes" if "“" in text or "”" in text else ""
    raise BadRow(f"{what} is not valid JSON{curly}")
