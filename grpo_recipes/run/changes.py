"""Makes a Run that differs from another in a few settings."""

from collections.abc import Mapping
from typing import Any

from grpo_recipes.run.run import Run


def with_settings(run: Run, changes: Mapping[str, Any]) -> Run:
    """Each key is a section, or a setting in one, such as `batch.per_device`."""
    settings = run.to_settings()
    for key, value in changes.items():
        section, _, name = key.partition(".")
        if name:
            settings[section][name] = value
        else:
            settings[section] = value
    return Run.model_validate(settings)
