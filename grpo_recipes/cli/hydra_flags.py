"""Hands `--cfg`, `--info`, `--hydra-help` and `--shell-completion` to Hydra's own entry point."""

import os
import re
import sys
from dataclasses import replace

import hydra

from grpo_recipes.cli.command import Command
from grpo_recipes.config.compose import CONF, compose_config, hydra_errors, hydra_overrides, primary_name
from grpo_recipes.config.hydra_habits import idle_overrides
from grpo_recipes.core.errors import InputError
from grpo_recipes.launch.sweeps.space import first_point
from grpo_recipes.system.host import temporary_environment

_SHELL_REQUEST = re.compile("(install|uninstall|query)=(bash|zsh|fish)")
_OWN_FOLDER = re.compile(r"\s(?:--config-dir|--config-path|-cd|-cp)[ =](\S+)(?= )")


def delegate_to_hydra(command: Command, flags: list[str]) -> int:
    """Each of these flags prints and returns, so Hydra never calls the task."""
    command = replace(command, overrides=first_point(command.overrides))
    # Hydra would print a misspelled setting, or a secret, without complaint.
    command.compose()
    _run_hydra(
        [*flags, *hydra_overrides(command.overrides, command.config_dir)],
        primary_name(command.config_name, command.config_dir),
    )
    return 0


def complete_in_shell(command: Command, verbs: list[str]) -> int:
    """Hydra's script calls this program with `query=SHELL`, and has what was typed so far in COMP_LINE."""
    if len(command.overrides) != 1 or not _SHELL_REQUEST.fullmatch(command.overrides[0]):
        raise InputError(
            '--shell-completion takes install=bash, zsh or fish, as in: eval "$(grpo-recipes -sc install=bash)"'
        )
    line = re.sub(r"^\s*\S*python\S*\s+-m\s+", "", os.environ.get("COMP_LINE", "grpo-recipes "))
    found = _OWN_FOLDER.search(line)
    folder = found[1] if found else None
    done, word = _split_at_cursor(_OWN_FOLDER.sub("", line))
    try:
        # Hydra knows neither our verbs nor settings without a +.
        given = hydra_overrides(first_point([text for text in done if "=" in text and text[0] != "-"]), folder)
        typed = [text for text in given if not text.startswith("hydra.searchpath")]
        own = [f"--config-dir={os.path.expanduser(folder)}"] if folder else []
        if not word.startswith("-"):
            with temporary_environment(COMP_LINE=" ".join(["grpo-recipes", *typed, word])):
                _run_hydra(["--shell-completion", *own, *command.overrides], "config")
    except InputError:
        return 0  # An error would land in the middle of the line that is being typed.
    if command.overrides[0].startswith("query") and not done:
        for verb in verbs:
            if verb.startswith(word):
                print(verb)
    return 0


def _split_at_cursor(line: str) -> tuple[list[str], str]:
    """The whole words after the program's name, and the one that is being typed."""
    words = line.split()[1:]
    if not words or line[-1].isspace():
        return words, ""
    return words[:-1], words[-1]


def warn_of_idle_overrides(command: Command, is_sweep: bool) -> None:
    if any(text.startswith(("+", "hydra")) for text in command.overrides):
        config = compose_config(first_point(command.overrides), command.config_dir, command.config_name)
        for sentence in idle_overrides(config, command.overrides, is_sweep):
            print(f"warning: {sentence}", file=sys.stderr)


def _run_hydra(arguments: list[str], config_name: str) -> None:
    # Hydra's entry point reads only sys.argv.
    typed = sys.argv
    sys.argv = ["grpo-recipes", *arguments]
    try:
        with hydra_errors(), temporary_environment(HYDRA_FULL_ERROR="1"):
            hydra.main(str(CONF), config_name, version_base="1.3")(lambda config: None)()
    finally:
        sys.argv = typed
