"""Draws a small part of an environment's data. A teacher that sees all of it keeps taking the first record."""

import random
from typing import Any

from grpo_recipes.synthesis.calls import as_json

_MOST_CHARS = 1500
# An object with more keys than this is a table, whatever its values are.
_MOST_FIELDS = 30


def excerpt(data: Any, records: int, chance: random.Random) -> str:
    """As JSON, with that many records of each collection."""
    return as_json(_drawn(data, records, chance))[:_MOST_CHARS]


def _drawn(value: Any, records: int, chance: random.Random) -> Any:
    if isinstance(value, list):
        return [_drawn(item, records, chance) for item in chance.sample(value, min(records, len(value)))]
    if not isinstance(value, dict):
        return value
    keys = list(value)
    if _is_table(value):
        keys = chance.sample(keys, min(records, len(keys)))
    return {key: _drawn(value[key], records, chance) for key in keys}


def _is_table(value: dict[str, Any]) -> bool:
    """Records by their ids, which have fields in common where the parts of a state have none."""
    if len(value) > _MOST_FIELDS:
        return True
    items = list(value.values())
    if not (items and all(isinstance(item, dict) for item in items)):
        return False
    return any(all(key in item and not isinstance(item[key], dict) for item in items) for key in items[0])
