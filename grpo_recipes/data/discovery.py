"""Finds the formats and the tasks, so that adding one means adding a module and no list."""

import functools
import importlib
from collections.abc import Iterable
from importlib import resources
from types import ModuleType
from typing import Any, Literal

from grpo_recipes.data.files.row import Cells, Row

Hook = Literal["rows_in", "rewrite", "examples", "messages_in", "span_in"]
Piece = Literal["request_in", "response_in", "stream_in", "part_in", "tools_in"]


def shipped_tasks() -> dict[str, ModuleType]:
    return _modules_in("grpo_recipes.data.tasks")


@functools.cache
def formats_with(
    function: Hook | Piece,
) -> list[ModuleType]:
    return [module for module in _modules_in("grpo_recipes.data.formats").values() if hasattr(module, function)]


def read_piece(function: Piece, value: dict[str, Any] | list[Any]) -> Any:
    """What the first format that knows the `value` makes of it, or None."""
    for module in formats_with(function):
        found = getattr(module, function)(value)
        if found is not None:
            return found
    return None


def unfolded(rows: Iterable[Row]) -> Iterable[Row]:
    """With a row for each step of a trace."""
    for module in formats_with("rows_in"):
        rows = module.rows_in(rows)
    return rows


def recognises(module: ModuleType, row: Cells) -> bool:
    return hasattr(module, "matches") and module.matches(row)


def first_match(modules: Iterable[ModuleType], row: Cells) -> ModuleType | None:
    return next((module for module in modules if recognises(module, row)), None)


def columns_of(modules: Iterable[ModuleType | None]) -> set[str]:
    return {name for module in modules for name in getattr(module, "COLUMNS", ())}


@functools.cache
def _modules_in(package: str) -> dict[str, ModuleType]:
    """By name, with the highest `PRIORITY` first."""
    files = (file.name for file in resources.files(package).iterdir())
    names = sorted(name.removesuffix(".py") for name in files if name.endswith(".py") and name[0].isalpha())
    modules = {name: importlib.import_module(f"{package}.{name}") for name in names}
    return dict(sorted(modules.items(), key=lambda named: -getattr(named[1], "PRIORITY", 0)))
