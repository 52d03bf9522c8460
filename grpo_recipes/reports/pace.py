"""What a run's steps so far say of its reward, and of the time and the money that it still needs."""

import statistics
from collections.abc import Sequence

from grpo_recipes.store.results import Metrics
from grpo_recipes.store.state import RunState
from grpo_recipes.store.steps import StepLog
from grpo_recipes.system.text import dollars, timespan

# Enough to hold a checkpoint or an evaluation, which come only now and then.
_RECENT_STEPS = 50


def seconds_per_step(steps: Sequence[Metrics]) -> float:
    """A run's first step also warms up, so it counts only while it is alone."""
    recent = (steps[1:] or steps)[-_RECENT_STEPS:]
    # The first release logged no wall_time.
    return statistics.fmean(step.get("wall_time") or step["step_time"] for step in recent)


def step_name(log: StepLog) -> str:
    return f"{log.stage.upper()} step" if log.prefix else "step"


def describe_scores(steps: Sequence[Metrics], separator: str) -> str:
    """With num_iterations above 1, a step that reuses completions logs no scores, and has those before it."""
    if (accuracy := steps[-1].get("mean_token_accuracy")) is not None:
        return f"loss {steps[-1]['loss'] or 0:.3f}{separator}tokens right {accuracy:.0%}"
    scored = next((step for step in reversed(steps) if "reward" in step), {})
    reward = "none" if scored.get("reward") is None else f"{scored['reward']:.2f}"
    matched = scored.get("full_match_rate")
    return f"reward {reward}" + ("" if matched is None else f"{separator}full match {matched:.0%}")


def describe_remainder(state: RunState, log: StepLog, steps: Sequence[Metrics]) -> str:
    """The last evaluation is taken to be as long as the first."""
    seconds = (log.counts(state)["max_steps"] - steps[-1]["step"]) * seconds_per_step(steps)
    seconds += steps[0].get("baseline_time", 0)
    price, scope = state.get("dollars_per_hour"), " in this stage" if log.prefix and state["max_steps"] else ""
    return f"{timespan(seconds)}{f' and {dollars(price * seconds / 3600)}' if price else ''} left{scope}"
