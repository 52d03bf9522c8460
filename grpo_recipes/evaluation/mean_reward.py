"""Intervals and a test for a mean reward. As for accuracy, the independent units are conversations."""

import math
from collections import Counter
from collections.abc import Sequence
from statistics import fmean

from grpo_recipes.evaluation.statistics import Units, sign_flip_p, sums_by_unit
from grpo_recipes.store.results import Gain, Interval

# The exact test takes whole numbers, so the largest change is given this size.
_STEPS = 1000


def reward_interval(rewards: Sequence[float], units: Units) -> Interval:
    mean, reach = _mean_and_reach(rewards, units)
    return {"mean_reward": mean, "low": mean - reach, "high": mean + reach}


def reward_gain(before: Sequence[float], after: Sequence[float], units: Units) -> Gain:
    changes = [float(new - old) for old, new in zip(before, after, strict=True)]
    value, reach = _mean_and_reach(changes, units)
    sums = sums_by_unit(changes, units)
    # Its time grows with the square of the number of units, times this size.
    scale = min(_STEPS, max(10**9 // len(sums) ** 2, 10)) / (max(map(abs, sums)) or 1)
    return {
        "value": value,
        "low": value - reach,
        "high": value + reach,
        "p": sign_flip_p([round(total * scale) for total in sums]),
        "of_reward": True,
        "fixed": sum(change > 0 for change in changes),
        "broken": sum(change < 0 for change in changes),
    }


def _mean_and_reach(values: Sequence[float], units: Units) -> tuple[float, float]:
    """Student's 95% interval, with the jackknife's variance over the units. One unit alone says nothing of it."""
    from scipy.special import stdtrit

    mean = fmean(values)
    sizes = list(Counter(units).values())
    if len(sizes) == 1:
        return mean, max(map(abs, values))
    totals = sums_by_unit([value - mean for value in values], units)
    squares = sum((total / (len(values) - size)) ** 2 for total, size in zip(totals, sizes, strict=True))
    return mean, float(stdtrit(len(sizes) - 1, 0.975)) * math.sqrt(squares * (len(sizes) - 1) / len(sizes))
