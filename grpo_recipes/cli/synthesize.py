"""The verb `synthesize`: rows from tools and a teacher."""

from dataclasses import replace

from pydantic import ValidationError

from grpo_recipes.cli.command import Command
from grpo_recipes.config.validation import describe
from grpo_recipes.core.errors import InputError
from grpo_recipes.synthesis.options import Options


def synthesize(command: Command) -> int:
    given = {}
    for name in Options.model_fields:
        value, command = command.take(name)
        if value is not None:
            given[name] = value
    try:
        options = Options.model_validate(given)
    except ValidationError as error:
        raise InputError(*describe(error)) from None
    # Tools and prompts come from files here, so dataset.tools and dataset.path need no dataset=file.
    if not any(text.startswith("dataset=") for text in command.overrides):
        command = replace(command, overrides=["dataset=file", *command.overrides])
    run = command.compose()
    from grpo_recipes.synthesis import command as verb

    return 0 if verb.synthesize(run, options) else 3
