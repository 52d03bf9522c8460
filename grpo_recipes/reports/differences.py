"""The settings that set runs apart, as a person would name them."""

import json
from collections.abc import Mapping, Sequence

from grpo_recipes.reports.record import Record
from grpo_recipes.system.secrets import flatten

_NOT_A_DIFFERENCE = (
    *("seed", "output_dir", "origin.", "wandb.", "check.", "eval.min_accuracy", "eval.no_worse"),
    *("backend.wait", "backend.poll_seconds", "backend.max_parallel"),
)
_CHOSEN_BY_THE_PLAN = (
    *("trainer.activation_checkpointing", "trainer.save_steps", "trainer.warmup_steps"),
    *("sft.activation_checkpointing", "sft.save_steps"),
)


def differing_settings(records: Sequence[Record]) -> list[dict[str, str]]:
    """A group's choice stands for the settings that it brings, unless an override names them.

    Nor is a setting a difference that the plan or an upgrade has set, unless an override names it.
    """
    settings = [flatten(record.run.shown_settings()) for record in records]
    choices = [record.run.origin.choices for record in records]
    if not any(example.tools for record in records for example in record.examples.values()):
        settings = [table | {"reward.call_syntax": None} for table in settings]
    incidental = {*_CHOSEN_BY_THE_PLAN, *_added_later(records, settings)}
    named = {text.lstrip("+~").partition("=")[0] for record in records for text in record.run.origin.overrides}
    # A run from before a group existed records no choice for it, so there only the settings can differ.
    newer = {section for section in records[0].run.to_settings() if any(section not in found for found in choices)}
    groups = {group: names for group, names in _differing(choices).items() if group not in newer}
    columns = {}
    for key, values in _differing(settings).items():
        chosen = groups.get(key.partition(".")[0])
        follows_choice = chosen and len(set(zip(chosen, values, strict=True))) == len(set(chosen))
        if key in named or not (follows_choice or key in incidental):
            columns[key] = values
    return [{key: values[index] for key, values in (groups | columns).items()} for index in range(len(records))]


def _differing(tables: Sequence[Mapping[str, object]]) -> dict[str, list[str]]:
    keys = dict.fromkeys(key for table in tables for key in table if not key.startswith(_NOT_A_DIFFERENCE))
    columns = {key: [_shown(table.get(key)) for table in tables] for key in keys}
    return {key: values for key, values in columns.items() if len(set(values)) > 1}


def _added_later(records: Sequence[Record], settings: Sequence[Mapping[str, object]]) -> set[str]:
    """The settings that some run was stored without, and in which all the other runs agree."""
    stored = [flatten(record.folder.written_settings()) for record in records]
    lacking = {key for table, own in zip(settings, stored, strict=True) for key in table.keys() - own.keys()}
    agreed = {key for key in lacking if len({_shown(own[key]) for own in stored if key in own}) <= 1}
    # A run from before there were methods did use one.
    return {key for key in agreed if not key.startswith("method.")}


def _shown(value: object) -> str:
    if isinstance(value, float):
        return f"{value:.6g}"
    return value if isinstance(value, str) else json.dumps(value)
