"""Reads a tool's schema, and the check of its arguments, off a typed function."""

import inspect
import re
import textwrap
import typing
from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import Any

from pydantic import BaseModel, ConfigDict, PydanticUserError, ValidationError, create_model

from grpo_recipes.core.errors import InputError, first_line
from grpo_recipes.core.messages import JsonObject, ToolSchema

_SECTION = re.compile(r"^(Args|Returns|Raises):[ \t]*$", re.MULTILINE)
_ARGUMENT = re.compile(r"^(\w+)(?: \(.*?\))?:", re.MULTILINE)


@dataclass(frozen=True)
class Signature:
    schema: ToolSchema
    arguments: type[BaseModel]

    def checked(self, arguments: JsonObject) -> dict[str, object]:
        try:
            return dict(self.arguments.model_validate(arguments))
        except ValidationError as error:
            faults = "; ".join(f"{'.'.join(map(str, each['loc']))}: {each['msg']}" for each in error.errors())
            taken = ", ".join(self.arguments.model_fields) or "no arguments"
            raise ValueError(f"{faults}. {self.schema['name']} takes: {taken}") from None


def read_signature(
    name: str, function: Callable[..., object], hidden: Collection[str], where: str, in_sections: bool = False
) -> Signature:
    """With `in_sections`, the docstring's `Args:` describe the parameters, as they do in TRL."""
    docstring = inspect.getdoc(function)
    if not docstring:
        raise InputError(f"{where}: {name} needs a docstring, which is how the model learns what it does.")
    description, described = _sections(docstring) if in_sections else (docstring, {})
    arguments = _arguments(function, hidden, where)
    parameters = without_titles(arguments.model_json_schema())
    properties = {key: spec | described.get(key, {}) for key, spec in parameters["properties"].items()}
    rest: JsonObject = {key: parameters[key] for key in ("required", "$defs") if key in parameters}
    parameters = {"type": "object", "properties": properties, **rest}
    return Signature({"name": name, "description": " ".join(description.split()), "parameters": parameters}, arguments)


def without_titles(schema: dict[str, Any]) -> dict[str, Any]:
    """pydantic repeats each name as a title, which only makes the prompt longer."""

    def untitled(spec: Any) -> Any:
        return {key: value for key, value in spec.items() if key != "title"} if isinstance(spec, dict) else spec

    return untitled(schema) | {"properties": {k: untitled(v) for k, v in (schema.get("properties") or {}).items()}}


def _sections(docstring: str) -> tuple[str, dict[str, dict[str, str]]]:
    summary, *rest = _SECTION.split(docstring)
    entries = _ARGUMENT.split(textwrap.dedent(dict(zip(rest[::2], rest[1::2], strict=True)).get("Args", "")))[1:]
    pairs = zip(entries[::2], entries[1::2], strict=True)
    return summary, {name: {"description": " ".join(text.split())} for name, text in pairs}


def _arguments(function: Callable[..., object], hidden: Collection[str], where: str) -> type[BaseModel]:
    parameters = [p for p in inspect.signature(function).parameters.values() if p.name not in hidden]
    try:
        hints = typing.get_type_hints(function, include_extras=True)
        fields: dict[str, Any] = {}
        for each in parameters:
            if each.name not in hints or each.kind in (each.VAR_POSITIONAL, each.VAR_KEYWORD):
                raise TypeError(f"{each.name} needs to be a plain parameter with a type annotation")
            fields[each.name] = hints[each.name], ... if each.default is each.empty else each.default
        model = create_model("Arguments", __config__=ConfigDict(extra="forbid", coerce_numbers_to_str=True), **fields)
        model.model_json_schema()
    except (NameError, TypeError, PydanticUserError) as error:
        raise InputError(f"{where}: {function.__name__} cannot be used as a tool: {first_line(error)}.") from error
    return model
