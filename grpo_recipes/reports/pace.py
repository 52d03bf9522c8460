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
    return statistics.fmean(step["wall_time"] for step in recent)


def describe_scores(steps: Sequence[Metrics], separator: str) -> str:
    """With num_iterations above 1, a step that reuses completions logs no scores, and has those before it."""
    last = steps[-1]
    if last.get("mean_token_accuracy") is not None:
        return f"loss {last['loss'] or 0:.3f}{separator}tokens right {last['mean_token_accuracy']:.0%}"
    scored = next((step for step in reversed(steps) if "reward" in step), {})
    text = "reward none" if scored.get("reward") is None else f"reward {scored['reward']:.2f}"
    if scored.get("full_match_rate") is not None:
        text += f"{separator}full match {scored['full_match_rate']:.0%}"
    if scored.get("teacher_kl") is not None:
        text += f"{separator}teacher KL {scored['teacher_kl']:.3f}"
    return text


def describe_remainder(state: RunState, log: StepLog, steps: Sequence[Metrics]) -> str:
    """The last evaluation is taken to be as long as the first."""
    seconds = (log.counts(state)["max_steps"] - steps[-1]["step"]) * seconds_per_step(steps)
    seconds += steps[0].get("baseline_time", 0)
    price = state.get("dollars_per_hour")
    cost = f" and {dollars(price * seconds / 3600)}" if price else ""
    scope = " in this stage" if not log.is_main and state["max_steps"] else ""
    return f"{timespan(seconds)}{cost} left{scope}"
