"""Hands `--cfg`, `--info` and `--hydra-help` to Hydra's own entry point."""

import os
import sys
from dataclasses import replace
from unittest.mock import patch

import hydra

from grpo_recipes.cli.verbs import Command
from grpo_recipes.config.compose import CONF, hydra_errors, hydra_overrides
from grpo_recipes.launch.sweeps.space import first_point


def delegate_to_hydra(command: Command, flags: list[str]) -> int:
    """Each of these flags prints and returns, so Hydra never calls the task."""
    command = replace(command, overrides=first_point(command.overrides))
    # Hydra would print a misspelled setting, or a secret, without complaint.
    command.compose()
    arguments = ["grpo-recipes", *flags, *hydra_overrides(command.overrides, command.config_dir)]
    with hydra_errors(), patch.object(sys, "argv", arguments), patch.dict(os.environ, HYDRA_FULL_ERROR="1"):
        hydra.main(str(CONF), command.config_name, version_base="1.3")(lambda config: None)()
    return 0
