"""Turns the schema's complaints into sentences that name the setting and the fix."""

import re
import typing
from collections.abc import Iterator, Mapping
from typing import Any

from pydantic import ValidationError

from grpo_recipes.config.schema import Section, Settings
from grpo_recipes.core.errors import suggestion


def setting_names(section: type[Section] = Settings, prefix: str = "") -> Iterator[str]:
    for name, field in section.model_fields.items():
        path = prefix + (field.alias or name)
        yield path
        if typing.get_origin(field.annotation) is not dict:
            for kind in (field.annotation, *typing.get_args(field.annotation)):
                if isinstance(kind, type) and issubclass(kind, Section):
                    yield from setting_names(kind, f"{path}.")


def describe(error: ValidationError, prefix: tuple[str, ...] = ()) -> list[str]:
    problems: dict[str, str] = {}
    for detail in error.errors():
        # A union reports once per member, with the member's name as the last step of the location.
        steps = [step for step in map(str, (*prefix, *detail["loc"])) if not _names_a_type(step)]
        path = ".".join(steps)
        problems.setdefault(path, _sentence(path, detail))
    return list(problems.values())


def _names_a_type(step: str) -> bool:
    return "[" in step or step in ("str", "int", "float", "bool", "constrained-str")


def _sentence(path: str, detail: Mapping[str, Any]) -> str:
    given = detail["input"]
    if detail["type"] == "extra_forbidden":
        return f"{path}: no such setting. {_nearest_setting(path, given)}"
    if detail["type"] == "missing":
        return f"{path}: this setting is required. Add {path}=VALUE."
    if detail["type"] in ("literal_error", "enum"):
        choices = [choice.lower() for choice in re.findall(r"\w+", detail["ctx"]["expected"]) if choice != "or"]
        return f"{path}={given}: not a known value. {suggestion(given, choices)}"
    return f"{path}={given!r}: {detail['msg'].removeprefix('Value error, ')}."


def _nearest_setting(path: str, given: object) -> str:
    parent, _, name = path.rpartition(".")
    names = [*setting_names(), "experiment"]
    elsewhere = [known for known in names if known.endswith(f".{name}")]
    if elsewhere:
        return f"Did you mean {elsewhere[0]}?"
    siblings = [known.rpartition(".")[2] for known in names if known.rpartition(".")[0] == parent]
    hint = suggestion(name, siblings)
    if not parent and not hint.startswith("Did") and not isinstance(given, dict):
        return f"If it is a field of TRL's GRPOConfig, write trainer.{name}."
    return hint.replace("Did you mean ", f"Did you mean {parent}.") if parent else hint
