"""Lets the deeper checks run although the schema has refused a setting, so that all problems come at once."""

import re
from dataclasses import replace

from grpo_recipes.cli.command import Command
from grpo_recipes.core.errors import InputError
from grpo_recipes.run.run import Run, problems_of

# Without a refused setting of these, the run still has the model, the data and the hardware that were meant.
_SEPARABLE = ("trainer.", "batch.", "guards.", "prompt.", "eval.size", "eval.batch_size", "seed", "share_prompts")


def compose_or_report_all(command: Command) -> Run:
    try:
        return command.compose()
    except InputError as error:
        first = error
    refused = {re.split(r"[\s:=]", problem)[0] for problem in first.problems}
    if not all(key.startswith(_SEPARABLE) for key in refused):
        raise first
    rest = [text for text in command.overrides if text.lstrip("+").partition("=")[0] not in refused]
    try:
        run = replace(command, overrides=rest).compose()
    except InputError:
        raise first from None
    from grpo_recipes.launch.execute import checked_plan

    deeper = [] if run.backend.dry_run else problems_of(checked_plan, run)
    raise InputError(*first.problems, *deeper)
