"""An object's state as JSON, for rewards and reports."""

import dataclasses
import math
from collections.abc import Iterator, Mapping, Set
from typing import Any

from pydantic import BaseModel

from grpo_recipes.system.secrets import is_secret_name

_MOST_VALUES = 5000
_DEEPEST = 32
TOO_LARGE = "<too large to record>"


def snapshot(instance: object, is_judged: bool) -> Any:
    """Its property `state` if it has one, and otherwise its public attributes. A verdict needs them at any size."""
    whole = getattr(instance, "state", None) if isinstance(getattr(type(instance), "state", None), property) else None
    return public_attributes(instance, any_size=is_judged) if whole is None else _plain(whole, None, 0)


def public_attributes(instance: object, objects_as_text: bool = False, any_size: bool = False) -> dict[str, Any]:
    """An environment may hold a whole corpus, which would be copied twice for each episode."""
    found = {}
    for name, value in getattr(instance, "__dict__", {}).items():
        if not (name.startswith("_") or is_secret_name(name)):
            try:
                found[name] = _plain(value, None if any_size else iter(range(_MOST_VALUES)), 0, objects_as_text)
            except (StopIteration, RecursionError):
                found[name] = TOO_LARGE
    return found


def _plain(value: Any, budget: Iterator[int] | None, depth: int, objects_as_text: bool = False) -> Any:
    if budget:
        next(budget)
    if depth > _DEEPEST:
        raise RecursionError("the state is nested too deeply")
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        value = {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    if isinstance(value, BaseModel):
        value = dict(value)
    if isinstance(value, Mapping):
        kept = [(str(key), item) for key, item in value.items() if not is_secret_name(str(key))]
        return {key: _plain(item, budget, depth + 1, objects_as_text) for key, item in kept}
    if isinstance(value, list | tuple | Set):
        items = [_plain(item, budget, depth + 1, objects_as_text) for item in value]
        return sorted(items, key=str) if isinstance(value, Set) else items
    if value is None or isinstance(value, str | int) or (isinstance(value, float) and math.isfinite(value)):
        return value
    # The text of an unknown object may hold a key, or an address that differs from one run to the next.
    is_value = type(value).__module__ in ("builtins", "datetime", "decimal", "fractions", "uuid", "numpy")
    return str(value) if objects_as_text or (is_value and not callable(value)) else f"<{type(value).__name__}>"
