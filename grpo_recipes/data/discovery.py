"""Finds the formats and the tasks, so that adding one means adding a module and no list."""

import functools
import importlib
from importlib import resources
from types import ModuleType

from grpo_recipes.data.files.row import Cells


@functools.cache
def modules_in(package: str) -> dict[str, ModuleType]:
    """By name, with the highest `PRIORITY` first."""
    files = (file.name for file in resources.files(package).iterdir())
    names = sorted(name.removesuffix(".py") for name in files if name.endswith(".py") and name[0].isalpha())
    modules = {name: importlib.import_module(f"{package}.{name}") for name in names}
    return dict(sorted(modules.items(), key=lambda named: -getattr(named[1], "PRIORITY", 0)))


def recognises(module: ModuleType, row: Cells) -> bool:
    return hasattr(module, "matches") and module.matches(row)


def first_match(package: str, row: Cells) -> ModuleType | None:
    return next((module for module in modules_in(package).values() if recognises(module, row)), None)


def columns_in(package: str) -> set[str]:
    return {name for module in modules_in(package).values() for name in getattr(module, "COLUMNS", ())}
