"""The command line: a verb, Hydra's overrides and a few of its flags."""

import argparse
import gc
import importlib.metadata
import os
import sys
from collections.abc import Sequence
from typing import NoReturn

from grpo_recipes.cli import verbs
from grpo_recipes.cli.command import Command
from grpo_recipes.cli.help import general_help, verb_help
from grpo_recipes.cli.hydra_flags import complete_in_shell, delegate_to_hydra, warn_of_idle_overrides
from grpo_recipes.cli.json_output import JSON_VERBS, Ending, print_as_json
from grpo_recipes.cli.run_verbs import RUN_VERBS
from grpo_recipes.config.compose import without_globs
from grpo_recipes.config.typed_values import quote_values
from grpo_recipes.core.errors import InputError, ServiceError, suggestion
from grpo_recipes.system.disk import full_disk_reason, reporting_full_disk
from grpo_recipes.system.secrets import redact
from grpo_recipes.system.triton import hide_unusable_triton

# How many folders a verb takes.
_PATHS = dict.fromkeys([*RUN_VERBS, "eval", "resume", "chat"], 1) | {"export": 2, "compare": sys.maxsize}


def main() -> None:
    hide_unusable_triton()  # `check probe=true` runs the model in this process.
    try:
        exit_status = run_command(sys.argv[1:])
        sys.stdout.flush()
        os.dup2(2, 1)  # What a library prints at exit, or C code has buffered, is not part of the result.
    except OSError as error:
        if not (isinstance(error, BrokenPipeError) or full_disk_reason(error)):
            raise
        # `data | head` is no error, and Python would complain again when it flushes at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        exit_status = 0 if isinstance(error, BrokenPipeError) else 2
    except KeyboardInterrupt:
        exit_status = 130
    gc.freeze()  # The last collection would take seconds, among all that torch has imported.
    sys.exit(exit_status)


def run_command(arguments: Sequence[str]) -> int:
    if "--json" in arguments:
        return print_as_json(lambda: _run([text for text in arguments if text != "--json"], as_json=True))
    return _run(arguments, as_json=False).exit_status


def _run(arguments: Sequence[str], as_json: bool) -> Ending:
    try:
        with reporting_full_disk():
            ending = _dispatch(arguments, as_json)
            sys.stdout.flush()
    except InputError as error:
        for warning in error.warnings:
            print(f"warning: {redact(warning)}", file=sys.stderr)
        ending = Ending(2, {"warnings": error.warnings}, error.problems)
    except ServiceError as error:
        ending = Ending(1, errors=(str(error),))
    if isinstance(ending, int):
        return Ending(ending)
    for problem in ending.errors:
        print(f"error: {redact(problem)}", file=sys.stderr)
    return ending


def _dispatch(arguments: Sequence[str], as_json: bool) -> int | Ending:
    options, hydra_flags = _parse(arguments)
    if options.version:
        print(f"grpo-recipes {importlib.metadata.version('grpo-recipes')}")
        return 0
    words = [word for word in options.words if _is_word(word)]
    overrides = [word for word in options.words if word not in words]
    if options.follow:
        overrides.append("follow=true")
    verb = words.pop(0) if words else "train"
    known = verbs.VERBS | RUN_VERBS
    if verb not in known:
        raise InputError(f"{verb}: neither a verb nor KEY=VALUE. {suggestion(verb, known)}")
    if options.help:
        print(general_help(options.config_dir) if verb == "train" else verb_help(verb))
        return 0
    extra = words[_PATHS.get(verb, 0) :]
    if extra:
        raise InputError(f"{extra[0]}: not KEY=VALUE. Leave out any space around the = sign.")
    is_sweep = bool(options.multirun or (verb == "train" and Command(overrides).take("sweep")[0]))
    overrides = without_globs(quote_values(overrides, is_sweep), options.config_dir)
    command = Command(overrides, options.config_dir, options.config_name, tuple(words))
    if as_json and (verb not in JSON_VERBS or is_sweep or hydra_flags or options.shell_completion):
        raise InputError("--json goes with check, eval, status, compare, resume and a single training run.")
    if options.shell_completion:
        return complete_in_shell(command, [name for name in known if name != "train"])
    if hydra_flags:
        return delegate_to_hydra(command, hydra_flags)
    if verb in verbs.VERBS and not command.paths:
        warn_of_idle_overrides(command, is_sweep)
    if is_sweep:
        if verb != "train":
            raise InputError(f"-m sweeps training runs, and does not go with `{verb}`. A sweep checks all its points.")
        return verbs.sweep(command)
    return known[verb](command)


def _is_word(text: str) -> bool:
    """A verb or a run's folder, whose name may hold a = sign."""
    stored = any(os.path.isfile(os.path.join(text, name)) for name in ("run.json", "sweep.json"))
    return stored or ("=" not in text and not text.startswith("~"))


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message}. See grpo-recipes --help.")


def _parse(arguments: Sequence[str]) -> tuple[argparse.Namespace, list[str]]:
    """Our own options, and the flags that only Hydra's entry point can serve."""
    parser = _Parser("grpo-recipes", add_help=False)
    parser.add_argument("words", nargs="*")
    parser.add_argument("--help", "-h", action="store_true")
    parser.add_argument("--version", action="store_true")
    parser.add_argument("--multirun", "-m", action="store_true")
    parser.add_argument("--follow", "-f", action="store_true")
    parser.add_argument("--config-dir", "-cd")
    parser.add_argument("--config-path", "-cp")
    parser.add_argument("--config-name", "-cn", default="config")
    parser.add_argument("--shell-completion", "-sc", action="store_true")
    passed_on = [
        parser.add_argument("--cfg", "-c", choices=["job", "hydra", "all"]),
        parser.add_argument("--package", "-p"),
        parser.add_argument("--info", "-i", nargs="?", const="all"),
        parser.add_argument("--resolve", action="store_true"),
        parser.add_argument("--hydra-help", action="store_true"),
    ]
    options = parser.parse_intermixed_args(arguments)
    if options.config_path:
        _use_config_path(options)
    if (options.resolve or options.package) and not options.cfg:
        raise InputError("--resolve and --package go with --cfg job.")
    values = {flag.option_strings[0]: getattr(options, flag.dest) for flag in passed_on}
    return options, [flag if value is True else f"{flag}={value}" for flag, value in values.items() if value]


def _use_config_path(options: argparse.Namespace) -> None:
    """It is a folder of configs like --config-dir, and its own config.yaml is the one that is meant."""
    folder = os.path.expanduser(options.config_path)
    if not os.path.isdir(folder):
        raise InputError(f"--config-path {options.config_path}: no such folder.")
    if options.config_name == "config" and os.path.isfile(os.path.join(folder, "config.yaml")):
        options.config_name = "config.yaml"
    if options.config_dir and options.config_name != "config":
        options.config_name = os.path.abspath(os.path.join(folder, options.config_name))
    options.config_dir = options.config_dir or options.config_path
