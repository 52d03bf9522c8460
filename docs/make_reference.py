"""Writes reference.md from the schema of the settings and the groups in conf/. `scripts/reference` runs it."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Literal, get_args, get_origin

import yaml
from pydantic.fields import FieldInfo

from grpo_recipes import compose
from grpo_recipes.chat.families import FAMILIES
from grpo_recipes.config import schema

PAGE = Path(__file__).with_name("reference.md")
CONF = PAGE.parents[1] / "conf"
# The values come from a real composition, so they are right wherever a default is written.
OVERRIDES = ("output_dir=runs/DATE_TIME_RANDOM", "method=sft_grpo")
ONLY_NAMED = ("experiment", "sweep")
NOT_SHOWN = ("_target_", "defaults", "deepspeed")

INTRODUCTION = """\
# Reference of the settings

`scripts/reference` generates this page from `grpo_recipes/config/schema.py` and `conf/`, so do not edit it.
[Training](training.md#commands) explains how to choose a group and change a setting.

## Settings

A group or an experiment may replace a default. These are the values with the default groups."""

GROUPS = """\
## Groups

`GROUP=NAME` chooses the file `conf/GROUP/NAME.yaml`. The tables show what each file sets, and `???` marks a value
that you must give. The guides explain these settings."""


def as_typed(value: object) -> str:
    return json.dumps(value, separators=(",", ":"), default=str).replace('"', "") or '""'


def table(header: tuple[str, ...], rows: list[tuple[str, ...]]) -> str:
    lines = ["| " + " | ".join(cell.replace("|", "\\|") for cell in row) + " |" for row in (header, *rows)]
    lines.insert(1, "|---" * len(header) + "|")
    return "\n".join(lines)


def types_in(annotation: Any) -> Iterator[Any]:
    yield annotation
    for argument in get_args(annotation):
        yield from types_in(argument)


def section_in(field: FieldInfo) -> type[schema.Section] | None:
    for each in types_in(field.annotation):
        if isinstance(each, type) and issubclass(each, schema.Section):
            return each
    return None


def meaning(name: str, field: FieldInfo) -> str:
    description = field.description or ""
    annotation: Any = Literal["auto", *FAMILIES] if name == "call_syntax" else field.annotation
    if get_origin(annotation) is list:
        (annotation,) = get_args(annotation)
    if get_origin(annotation) is not Literal:
        return description
    choices = ", ".join(f"`{as_typed(choice)}`" for choice in get_args(annotation))
    return f"{description} Choices: {choices}."


def setting_rows(section: type[schema.Section], values: dict[str, Any], prefix: str) -> Iterator[tuple[str, ...]]:
    for name, field in section.model_fields.items():
        value = values.get(name, field.default)
        inner = section_in(field)
        if field.description:
            shown = "" if isinstance(value, dict) else f"`{as_typed(value)}`"
            yield f"`{prefix}{name}`", shown, meaning(name, field)
        if inner and get_origin(field.annotation) is dict:
            yield from setting_rows(inner, {}, f"{prefix}{name}.NAME.")
        elif inner and value is not None:
            yield from setting_rows(inner, value, f"{prefix}{name}.")


def assignments(values: dict[str, Any], prefix: str = "") -> Iterator[str]:
    for key, value in values.items():
        if key in NOT_SHOWN or str(value).startswith("${"):
            continue
        if isinstance(value, dict) and value:
            yield from assignments(value, f"{prefix}{key}.")
        else:
            yield f"`{prefix}{key}={as_typed(value)}`"


def option_row(file: Path) -> tuple[str, str]:
    text = file.read_text(encoding="utf-8")
    values = yaml.safe_load(text)
    prefix = "" if "# @package _global_" in text else f"{file.parent.name}."
    included = [f"all of `{name}`" for name in values.get("defaults", []) if name != "_self_"]
    return f"`{file.stem}`", ", ".join([*included, *assignments(values, prefix)])


def settings_part() -> Iterator[str]:
    values = compose(*OVERRIDES).model_dump(mode="json")
    yield table(("Setting", "Default", "Meaning"), list(setting_rows(schema.Settings, values, "")))
    for section in ("trainer", "sft"):
        yield f"Under `{section}.`, the defaults are TRL's except for these: {', '.join(assignments(values[section]))}."


def groups_part() -> Iterator[str]:
    entries = yaml.safe_load((CONF / "config.yaml").read_text(encoding="utf-8"))["defaults"]
    chosen = {group: name for entry in entries if isinstance(entry, dict) for group, name in entry.items()}
    for group, default in chosen.items():
        files = sorted((CONF / group).glob("*.yaml"))
        if group in ONLY_NAMED:
            yield f"The choices for `{group}=` are {', '.join(f'`{file.stem}`' for file in files)}."
        elif files:
            yield table((f"`{group}=`, by default `{default}`", "Sets"), [option_row(file) for file in files])


def page() -> str:
    return "\n\n".join([INTRODUCTION, *settings_part(), GROUPS, *groups_part()]) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
