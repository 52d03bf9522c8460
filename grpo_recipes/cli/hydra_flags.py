"""Hands `--cfg`, `--info` and `--hydra-help` to Hydra's own entry point."""

import sys
from dataclasses import replace

import hydra

from grpo_recipes.cli.command import Command
from grpo_recipes.config.compose import CONF, hydra_errors, hydra_overrides
from grpo_recipes.core.host import temporary_environment
from grpo_recipes.launch.sweeps.space import first_point


def delegate_to_hydra(command: Command, flags: list[str]) -> int:
    """Each of these flags prints and returns, so Hydra never calls the task."""
    command = replace(command, overrides=first_point(command.overrides))
    # Hydra would print a misspelled setting, or a secret, without complaint.
    command.compose()
    # Hydra's entry point reads only sys.argv.
    typed, sys.argv = sys.argv, ["grpo-recipes", *flags, *hydra_overrides(command.overrides, command.config_dir)]
    try:
        with hydra_errors(), temporary_environment(HYDRA_FULL_ERROR="1"):
            hydra.main(str(CONF), command.config_name, version_base="1.3")(lambda config: None)()
    finally:
        sys.argv = typed
    return 0
