"""The settings that a person has given, on the command line or in files of their own."""

from grpo_recipes.config.compose import keys_in_own_files
from grpo_recipes.config.schema import Settings
from grpo_recipes.core.errors import InputError


def given_keys(run: Settings) -> list[str]:
    origin = run.origin
    overrides = [text for text in origin.overrides if "=" in text and not text.startswith("~")]
    try:
        own = keys_in_own_files(overrides, origin.config_dir, origin.config_name)
    except InputError:  # A stored run needs its first files no more.
        own = set()
    return list(dict.fromkeys([*(text.lstrip("+").partition("=")[0] for text in overrides), *sorted(own)]))
