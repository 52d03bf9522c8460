"""When a stage writes a checkpoint. The workers and the plan's estimate both ask here."""

from typing import Any

from grpo_recipes.config.schema import Settings

# Saving then takes about 3% of a run's time, and a crash loses an hour at most.
_INTERVAL_OVER_SAVE = 30
_SHORTEST_SECONDS = 5 * 60
_LONGEST_SECONDS = 60 * 60


def sft_saving(settings: Settings) -> dict[str, Any]:
    """The supervised stage's fields, with the `save_strategy` that it takes from `trainer`."""
    return {"save_strategy": settings.trainer.get("save_strategy", "steps"), **settings.sft}


def saves_by_time(fields: dict[str, Any]) -> bool:
    """Whether a stage with these trainer fields leaves the choice to us."""
    return fields.get("save_strategy", "steps") == "steps" and fields.get("save_steps") is None


def seconds_between_checkpoints(settings: Settings, save_seconds: float) -> float:
    if settings.checkpoint_minutes:
        return 60 * settings.checkpoint_minutes
    return min(max(_INTERVAL_OVER_SAVE * save_seconds, _SHORTEST_SECONDS), _LONGEST_SECONDS)
