"""Checks `trainer.*` and `sft.*` against the installed TRL's config classes. This imports torch."""

import dataclasses
import typing
from typing import Any

from pydantic import PydanticUserError, TypeAdapter, ValidationError

from grpo_recipes.config.trainer_rules import without_automatic
from grpo_recipes.config.validation import describe
from grpo_recipes.core.errors import InputError, first_line, refuse, suggestion
from grpo_recipes.system.host import temporary_environment

# These ask for the target's devices, which the launching machine may lack.
_DEVICE_BOUND = ("tf32", "ddp_backend", "bf16_full_eval", "fp16_full_eval")


def checked_trainer_fields(trainer: dict[str, Any], defaults: dict[str, object] | None = None) -> dict[str, Any]:
    from trl import GRPOConfig

    batch = {"generation_batch_size": 8 * trainer.get("num_generations", 8)}
    return _checked(trainer, "trainer", GRPOConfig, (defaults or {}) | batch)


def checked_sft_fields(sft: dict[str, Any]) -> dict[str, Any]:
    from trl import SFTConfig

    return _checked(sft, "sft", SFTConfig, {}) if sft else {}


def _checked(given: dict[str, Any], section: str, kind: type, defaults: dict[str, object]) -> dict[str, Any]:
    """The values in their fields' types: TRL takes a whole number where a float is meant, and fails later."""
    from accelerate.state import AcceleratorState

    fields = {field.name: field for field in dataclasses.fields(kind) if field.init}
    values, problems = {}, []
    for key, value in without_automatic(given, section).items():
        if key not in fields:
            problems.append(f"{section}.{key}: {kind.__name__} has no such field. {suggestion(key, fields)}")
            continue
        try:
            values[key] = _typed(value, fields[key].type)
        except ValidationError as error:
            problems += describe(error, (section, key))[:1]
    refuse(problems)
    trial = {key: value for key, value in (defaults | values).items() if key not in _DEVICE_BOUND}
    try:
        # Building the config sets process-wide state, which must reach neither workers nor a person's notebook.
        with temporary_environment():
            kind(**trial, use_cpu=True, bf16=False)
    except (ValueError, TypeError, ImportError) as error:
        cause = _with_hint(error, section, trial)
        raise InputError(f"{section}: {kind.__name__} refuses these settings: {cause}") from error
    finally:
        AcceleratorState._reset_state(reset_partial_state=True)
    return {**given, **values}


def _typed(value: Any, annotation: Any) -> Any:
    try:
        adapter = TypeAdapter(annotation)
    except PydanticUserError:
        return value
    typed = adapter.validate_python(value)
    keeps_whole = type(value) is int and int in (annotation, *typing.get_args(annotation))
    return value if keeps_whole else adapter.dump_python(typed, mode="json")


def _with_hint(error: Exception, section: str, values: dict[str, Any]) -> str:
    """An enumeration's own error names neither the setting nor the nearest value."""
    message = first_line(error)
    given, found, choices = message.partition(" is not a valid ")
    keys = [key for key, value in values.items() if value == given]
    if not (found and keys):
        return message
    known = choices.split("'")[1::2]
    return f"{section}.{keys[0]}={given} is not a known value. {suggestion(given, known)}"
