"""What a run's measured steps say about the time and the money that it still needs."""

import statistics
from collections.abc import Sequence

from grpo_recipes.core.text import dollars, timespan
from grpo_recipes.store.results import Metrics
from grpo_recipes.store.state import RunState

# Enough to hold a checkpoint or an evaluation, which come only now and then.
_RECENT_STEPS = 50


def seconds_per_step(steps: Sequence[Metrics]) -> float:
    """A run's first step also warms up, so it counts only while it is alone."""
    recent = (steps[1:] or steps)[-_RECENT_STEPS:]
    # The first release logged no wall_time.
    return statistics.fmean(step.get("wall_time") or step["step_time"] for step in recent)


def describe_remainder(state: RunState, steps: Sequence[Metrics]) -> str:
    """The last evaluation is taken to be as long as the first."""
    seconds = (state["max_steps"] - steps[-1]["step"]) * seconds_per_step(steps) + steps[0].get("baseline_time", 0)
    price = state.get("dollars_per_hour")
    return f"{timespan(seconds)}{f' and {dollars(price * seconds / 3600)}' if price else ''} left"
