"""Imports `_target_`s and binds a section's keys to their signatures."""

import functools
import inspect
import typing
from collections.abc import Callable, Iterator
from typing import Any

from hydra.utils import get_object
from pydantic import BaseModel, ConfigDict, PydanticUserError, TypeAdapter, ValidationError

from grpo_recipes.config.schema import Target
from grpo_recipes.config.validation import describe
from grpo_recipes.core.errors import InputError, first_line, refuse, suggestion

_BY_KEYWORD = (inspect.Parameter.POSITIONAL_OR_KEYWORD, inspect.Parameter.KEYWORD_ONLY)


def bind(section: Target, where: str, call_arguments: int = 0, complete: bool = True) -> "functools.partial[Any]":
    """The target with its options applied.

    A function's first `call_arguments` parameters are left open, and any others may be unless it must be `complete`.
    """
    target = locate(section.target, where)
    parameters = list(inspect.signature(target).parameters.values())
    if not inspect.isclass(target):
        if len(parameters) < call_arguments and not any(p.kind is p.VAR_POSITIONAL for p in parameters):
            raise InputError(f"{where}: {section.target} must take (completion, example) first.")
        parameters = parameters[call_arguments:]
    refuse(_key_problems(section, where, parameters, complete))
    return functools.partial(target, **_typed_options(target, section, where))


def bind_scoring(section: Target, where: str) -> Callable[..., Any]:
    """A function of (completion, example). A class is built once from its options, then called."""
    bound = bind(section, where, call_arguments=2)
    return bound() if inspect.isclass(locate(section.target, where)) else bound


def locate(name: str, where: str) -> Callable[..., Any]:
    if name.startswith("__main__."):
        raise InputError(f"{where}._target_={name}: workers cannot import from a notebook or script. Use a .py module.")
    try:
        target = get_object(name)
    except (ImportError, ValueError) as error:
        raise InputError(
            f"{where}._target_={name}: cannot be imported ({first_line(error.__cause__ or error)}). "
            "Install its module, or put it in the working folder or the --config-dir."
        ) from error
    if not callable(target):
        raise InputError(f"{where}._target_={name}: is not a function or a class.")
    return target


def _key_problems(section: Target, where: str, parameters: list[inspect.Parameter], complete: bool) -> Iterator[str]:
    named = {parameter.name: parameter for parameter in parameters if parameter.kind in _BY_KEYWORD}
    if not any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters):
        known = {*named, *type(section).model_fields} - {"target"}
        for key in sorted(section.options.keys() - named.keys()):
            yield f"{where}.{key}: no such setting for {section.target}. {suggestion(key, known)}"
    for name, parameter in named.items():
        if complete and parameter.default is parameter.empty and name not in section.options:
            yield f"{where}.{name}: {section.target} requires it. Add {where}.{name}=VALUE."


def _typed_options(target: Callable[..., Any], section: Target, where: str) -> dict[str, Any]:
    try:
        hints = typing.get_type_hints(target.__init__ if inspect.isclass(target) else target, include_extras=True)
    except (NameError, TypeError):
        hints = {}
    options, problems = section.options, []
    for key in sorted(options.keys() & hints.keys()):
        try:
            is_model = inspect.isclass(hints[key]) and issubclass(hints[key], BaseModel)
            adapter = TypeAdapter(hints[key], config=None if is_model else ConfigDict(coerce_numbers_to_str=True))
            options[key] = adapter.validate_python(options[key])
        except ValidationError as error:
            problems += describe(error, (where, key))
        except PydanticUserError:
            continue  # A type that pydantic cannot check is the target's own business.
    refuse(problems)
    return options
