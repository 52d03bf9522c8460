"""BFCL's answers: each argument has a list of allowed values, in which "" means that it may be left out."""

from typing import TypeGuard

from pydantic import JsonValue

from grpo_recipes.core.messages import JsonObject

Choices = dict[str, list[JsonValue]]

_IGNORED_IN_TEXT = str.maketrans("'", '"', " ,./-_*^")


def first_allowed(choices: Choices) -> JsonObject:
    """One set of arguments that is right."""
    given = {key: [value for value in values if value != ""] for key, values in choices.items()}
    return {key: _concrete(values[0]) for key, values in given.items() if values}


def allows(choices: Choices, arguments: JsonObject, schema: JsonValue) -> bool:
    needed = (key for key, values in choices.items() if values and "" not in values)
    return all(key in arguments for key in needed) and all(
        allows_value(choices, key, value, schema) for key, value in arguments.items()
    )


def allows_value(choices: Choices, key: str, value: JsonValue, schema: JsonValue) -> bool:
    own = _part(_part(schema, "properties"), key)
    return any(_same(value, candidate, own) for candidate in choices.get(key, ()))


def _same(value: JsonValue, candidate: JsonValue, schema: JsonValue) -> bool:
    if isinstance(candidate, str):
        if candidate == "" and _part(schema, "type") not in ("string", None):
            return False
        return isinstance(value, str) and _plain(value) == _plain(candidate)
    if isinstance(candidate, list):
        if not isinstance(value, list) or len(value) != len(candidate):
            return False
        return all(_same(item, other, _part(schema, "items")) for item, other in zip(value, candidate, strict=True))
    if _is_choices(candidate):
        return isinstance(value, dict) and allows(candidate, value, schema)
    # Where the schema asks for an integer, BFCL does not take 5.0.
    if isinstance(value, float) and isinstance(candidate, int) and _part(schema, "type") == "integer":
        return False
    return value == candidate and isinstance(value, bool) == isinstance(candidate, bool)


def _is_choices(candidate: JsonValue) -> TypeGuard[Choices]:
    return isinstance(candidate, dict) and all(isinstance(values, list) for values in candidate.values())


def _concrete(candidate: JsonValue) -> JsonValue:
    if _is_choices(candidate):
        return first_allowed(candidate)
    return [_concrete(item) for item in candidate] if isinstance(candidate, list) else candidate


def _plain(text: str) -> str:
    return text.translate(_IGNORED_IN_TEXT).lower()


def _part(schema: JsonValue, key: str) -> JsonValue:
    return schema.get(key) if isinstance(schema, dict) else None
