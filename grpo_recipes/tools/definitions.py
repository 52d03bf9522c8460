"""Reads a tool's schema, and the check of its arguments, off a typed function or class."""

import inspect
import typing
from collections.abc import Callable, Iterator
from copy import deepcopy
from dataclasses import dataclass
from typing import Any

from pydantic import BaseModel, ConfigDict, PydanticUserError, create_model

from grpo_recipes.config.schema import Tool, Tools
from grpo_recipes.config.targets import bind, locate
from grpo_recipes.core.errors import InputError, first_line
from grpo_recipes.core.messages import JsonObject, ToolSchema

_LIFECYCLE = ("reset", "close")


@dataclass(frozen=True)
class ToolDefinition:
    """One function that the model may call. With a `method`, `target` builds the episode's own environment."""

    name: str
    description: str
    arguments: type[BaseModel]
    settings: Tool
    key: str
    target: Callable[..., object]
    method: str | None

    def try_out(self) -> None:
        """Builds an environment and lets it go. No tool is called, since a call may cost money."""
        getattr(deepcopy(self.target)(), "close", lambda: None)()

    @property
    def schema(self) -> ToolSchema:
        parameters = self.arguments.model_json_schema()
        properties = {
            name: {key: value for key, value in spec.items() if key != "title"}
            for name, spec in parameters["properties"].items()
        }
        rest: JsonObject = {key: parameters[key] for key in ("required", "$defs") if key in parameters}
        parameters = {"type": "object", "properties": properties, **rest}
        return {"name": self.name, "description": self.description, "parameters": parameters}


def tool_definitions(tools: Tools) -> dict[str, ToolDefinition]:
    found: dict[str, ToolDefinition] = {}
    for tool in (one for key, settings in tools.use.items() for one in _definitions(key, settings)):
        if tool.name in found:
            raise InputError(f"tools.use: two tools are called {tool.name}. Rename one.")
        found[tool.name] = tool
    return found


def environments(tools: dict[str, ToolDefinition]) -> dict[str, ToolDefinition]:
    """One tool of each environment, by its key under tools.use."""
    return {tool.key: tool for tool in tools.values() if tool.method}


def _definitions(key: str, settings: Tool) -> Iterator[ToolDefinition]:
    where = f"tools.use.{key}"
    target = locate(settings.target, where)
    bound = bind(settings, where, complete=inspect.isclass(target))
    functions: dict[str | None, Callable[..., object]] = {None: target}
    if inspect.isclass(target):
        members = inspect.getmembers(target, inspect.isfunction)
        functions = {n: f for n, f in members if n == "__call__" or not (n.startswith("_") or n in _LIFECYCLE)}
        if not functions:
            raise InputError(f"{where}: {settings.target} has no public method for the model to call.")
    for method, function in functions.items():
        name = key if method in (None, "__call__") else str(method)
        if not (description := inspect.getdoc(function)):
            raise InputError(f"{where}: {name} needs a docstring, which is how the model learns what it does.")
        taken = {"self"} if method else set(settings.options)
        yield ToolDefinition(
            name, " ".join(description.split()), _arguments(function, taken, where), settings, key, bound, method
        )


def _arguments(function: Callable[..., object], taken: set[str], where: str) -> type[BaseModel]:
    """Parameters that the config sets are hidden from the model."""
    parameters = [p for p in inspect.signature(function).parameters.values() if p.name not in taken]
    try:
        hints = typing.get_type_hints(function, include_extras=True)
        if untyped := [
            p.name for p in parameters if p.name not in hints or p.kind in (p.VAR_POSITIONAL, p.VAR_KEYWORD)
        ]:
            raise TypeError(f"{untyped[0]} needs to be a plain parameter with a type annotation")
        fields: dict[str, Any] = {
            p.name: (hints[p.name], ... if p.default is p.empty else p.default) for p in parameters
        }
        model = create_model("Arguments", __config__=ConfigDict(extra="forbid", coerce_numbers_to_str=True), **fields)
        model.model_json_schema()
    except (NameError, TypeError, PydanticUserError) as error:
        raise InputError(f"{where}: {function.__name__} cannot be used as a tool: {first_line(error)}.") from error
    return model
