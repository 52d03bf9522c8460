"""Composes a Run. This happens once, on the launching machine."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from omegaconf import DictConfig, OmegaConf

from grpo_recipes.config.compose import compose_config, group_options, hydra_errors, make_importable
from grpo_recipes.config.hydra_habits import resolved_settings
from grpo_recipes.config.typed_values import quote_values
from grpo_recipes.core.errors import InputError
from grpo_recipes.run.run import Run
from grpo_recipes.store.folder import RunFolder


def compose(*overrides: str, config_dir: str | os.PathLike[str] | None = None) -> Run:
    """The Run that the command line would make of the same overrides."""
    return compose_run(quote_values(overrides), config_dir)


def compose_run(
    overrides: Sequence[str],
    config_dir: str | os.PathLike[str] | None,
    config_name: str = "config",
    sweep: str | None = None,
) -> Run:
    config = compose_config(overrides, config_dir, config_name)
    if _compares_calls_that_run(config):
        config = compose_config([*overrides, "reward=conversation"], config_dir, config_name)
    choices = {group: str(name) for group, name in config.hydra.runtime.choices.items() if name}
    # Hydra records no choice for a list of options.
    for key, _, value in (text.lstrip("+").partition("=") for text in overrides):
        if value.startswith("[") and key in group_options(config_dir):
            choices[key] = value
    with hydra_errors():
        settings = resolved_settings(config, overrides, sweep is not None)
    if "origin" in settings:
        raise InputError("origin records how a run was composed, and cannot be set. Leave it out.")
    origin = {
        "overrides": [text for text in overrides if not _is_about_the_launch(text)],
        "choices": {group: name for group, name in choices.items() if not group.startswith(("hydra", "sweep"))},
        "config_dir": str(config_dir) if config_dir else None,
        "config_name": config_name,
        "working_dir": str(Path.cwd()),
        "sweep": sweep,
    }
    return Run.from_settings(settings | {"origin": origin})


def _compares_calls_that_run(config: DictConfig) -> bool:
    """The default reward compares a reply with a gold call. With live tools it would see only the last sentence."""
    settings: Any = OmegaConf.to_container(config)
    match settings:
        case {"tools": {"use": dict(tools)}, "reward": {"terms": dict(terms)}} if tools:
            is_default = terms.keys() == {"tool_call_reward", "format_reward"}
            return is_default and config.hydra.runtime.choices.get("reward") == "tool_call"
    return False


def stored_run(folder: RunFolder, config_dir: str | None = None) -> Run:
    """The run as it was stored, with the person's own modules importable from where they were at its launch."""
    run = Run.from_folder(folder)
    launched_in = Path(run.origin.working_dir or ".").absolute()
    own = [Path(config_dir).expanduser().resolve()] if config_dir else []
    make_importable(*own, Path.cwd(), launched_in, launched_in / Path(run.origin.config_dir or ".").expanduser())
    return run


def _is_about_the_launch(override: str) -> bool:
    return override.lstrip("+~").startswith(("output_dir=", "hydra.", "hydra/", "sweep="))
