"""Intervals and tests for accuracy on paired rows. The independent units are conversations, not their turns."""

import math
from collections import Counter, defaultdict
from collections.abc import Hashable, Sequence
from fractions import Fraction
from statistics import NormalDist, fmean

from grpo_recipes.store.results import Gain, Interval

# For each row: whether it is correct, or the share of seeds that got it right.
Shares = Sequence[int | Fraction]
# For each row, its conversation.
Units = Sequence[Hashable]

_Z = NormalDist().inv_cdf(0.975)
_POWER = 0.8
_ASSUMED_BROKEN = 0.05


def wilson_interval(share: float, n: float) -> tuple[float, float]:
    centre = share * n + _Z**2 / 2
    spread = _Z * math.sqrt(n * share * (1 - share) + _Z**2 / 4)
    low = 0.0 if share == 0 else (centre - spread) / (n + _Z**2)
    high = 1.0 if share == 1 else (centre + spread) / (n + _Z**2)
    return low, high


def accuracy_interval(shares: Shares, units: Units) -> Interval:
    accuracy = float(sum(shares) / len(shares))
    low, high = wilson_interval(accuracy, effective_rows(list(map(float, shares)), units))
    return {"accuracy": accuracy, "low": low, "high": high}


def effective_rows(values: Sequence[float], units: Units) -> float:
    """How many independent rows would give the mean of these values as precisely."""
    n = len(values)
    cautious = fewest_effective_rows(units)
    mean = fmean(values)
    squares = sum((value - mean) ** 2 for value in values)
    if cautious in (1, n) or squares < 1e-12:
        return cautious
    totals = list(zip(sums_by_unit([value - mean for value in values], units), Counter(units).values(), strict=True))
    # Two estimates of the design effect: the jackknife's, and one from how alike the turns of a conversation are.
    jackknife = sum((total / (1 - size / n)) ** 2 for total, size in totals) / squares
    within = (squares - sum(total**2 / size for total, size in totals)) / (n - len(totals))
    alike = 1 + (n / cautious - 1) * (1 - within / (squares / (n - 1)))
    measured = n / max(jackknife, alike, 1)
    # A few conversations show their variance poorly. This factor is a little below (z / Student's t) squared.
    trust = 1 - 2.5 / (cautious - 1)
    return max(measured * trust, min(measured, cautious))


def fewest_effective_rows(units: Units) -> float:
    """Kish's count, which holds if the turns of a conversation always go the same way."""
    return len(units) ** 2 / sum(size**2 for size in Counter(units).values())


def paired_gain(before: Shares, after: Shares, units: Units) -> Gain:
    differences = [new - old for old, new in zip(before, after, strict=True)]
    scale = math.lcm(*(difference.denominator for difference in differences))
    p = sign_flip_p(sums_by_unit([int(difference * scale) for difference in differences], units))
    changes = list(map(float, differences))
    value = fmean(changes)
    n = effective_rows(changes, units)
    if all(share in (0, 1) for share in (*before, *after)):
        fixed, broken = changes.count(1), changes.count(-1)
        below, above = _newcombe(fmean(before), fmean(after), broken / len(changes), n)
        return {"value": value, "low": value - below, "high": value + above, "p": p, "fixed": fixed, "broken": broken}
    spread = _Z * math.sqrt(fmean((change - value) ** 2 for change in changes) / (n - 1)) if n > 1 else 2.0
    return {"value": value, "low": max(value - spread, -1.0), "high": min(value + spread, 1.0), "p": p}


def sign_flip_p(changes: Sequence[float]) -> float:
    """Exact and two-sided, for whole numbers. Where each is -1, 0 or 1, this is McNemar's test."""
    import numpy as np

    sizes = [int(abs(change)) for change in changes if change]
    # The distribution of the sum of those sizes that a coin makes positive.
    chances = np.zeros(sum(sizes) + 1)
    chances[0] = 1
    for size in sizes:
        chances[size:] += chances[:-size].copy()
        chances /= 2
    positive = int(sum(change for change in changes if change > 0))
    return min(1.0, 2 * float(chances[: min(positive, sum(sizes) - positive) + 1].sum()))


def holm(p_values: Sequence[float]) -> list[float]:
    """Each p, adjusted for the number of tests."""
    adjusted = list(p_values)
    highest = 0.0
    for rank, index in enumerate(sorted(range(len(p_values)), key=p_values.__getitem__)):
        adjusted[index] = highest = max(highest, min(1.0, (len(p_values) - rank) * p_values[index]))
    return adjusted


def detectable_gain(units: Units) -> float:
    """The gain that these rows confirm in four runs of five, if training also breaks one row in twenty."""
    n = fewest_effective_rows(units)
    k = (_Z + NormalDist().inv_cdf(_POWER)) ** 2 / n
    # It solves gain² = k × (gain + 2 × broken). The last term allows for the exact test's caution.
    return (k + math.sqrt(k**2 + 8 * k * _ASSUMED_BROKEN)) / 2 + 0.5 / n


def pass_at(k: int, correct: int, samples: int) -> float:
    """The chance that at least one of k samples is correct (Chen et al., 2021)."""
    return 1 - math.comb(samples - correct, k) / math.comb(samples, k)


def _newcombe(old: float, new: float, broken: float, n: float) -> tuple[float, float]:
    """The interval's reach below and above the gain (1998, method 10), which stays honest near 0% and 100%."""
    old_low, old_high = wilson_interval(old, n)
    new_low, new_high = wilson_interval(new, n)
    margins = old * (1 - old) * new * (1 - new)
    agreement = old - broken - old * new
    shrunk = max(agreement - 0.5 / n, 0) if agreement > 0 else agreement
    correlation = shrunk / math.sqrt(margins) if margins else 0.0

    def combined(first: float, second: float) -> float:
        return math.sqrt(max(first**2 - 2 * correlation * first * second + second**2, 0))

    return combined(new - new_low, old_high - old), combined(new_high - new, old - old_low)


def sums_by_unit(values: Sequence[float], units: Units) -> list[float]:
    totals: dict[Hashable, float] = defaultdict(int)
    for value, unit in zip(values, units, strict=True):
        totals[unit] += value
    return list(totals.values())
