"""Intervals and tests for accuracy on paired rows."""

import math
from collections.abc import Sequence
from fractions import Fraction
from statistics import NormalDist, stdev

from grpo_recipes.store.results import Gain

_Z = NormalDist().inv_cdf(0.975)


def wilson_interval(correct: float, n: int) -> tuple[float, float]:
    centre = correct + _Z**2 / 2
    spread = _Z * math.sqrt(correct * (n - correct) / n + _Z**2 / 4)
    low, high = (centre - spread) / (n + _Z**2), (centre + spread) / (n + _Z**2)
    return 0.0 if correct == 0 else low, 1.0 if correct == n else high


def mcnemar_p(fixed: int, broken: int) -> float:
    """Exact and two-sided."""
    changed = fixed + broken
    return min(1.0, 2 * sum(math.comb(changed, k) for k in range(min(fixed, broken) + 1)) / 2**changed)


def paired_gain(before: Sequence[bool], after: Sequence[bool]) -> Gain:
    """The 95% interval is Newcombe's (1998, method 10), which stays honest near 0% and 100%."""
    pairs = list(zip(before, after, strict=True))
    n = len(pairs)
    both, fixed, broken, neither = map(pairs.count, ((True, True), (False, True), (True, False), (False, False)))
    old, new = (both + broken) / n, (both + fixed) / n
    (old_low, old_high), (new_low, new_high) = wilson_interval(both + broken, n), wilson_interval(both + fixed, n)
    margins = (both + fixed) * (broken + neither) * (both + broken) * (fixed + neither)
    agreement = both * neither - fixed * broken
    correlation = (max(agreement - n / 2, 0) if agreement > 0 else agreement) / math.sqrt(margins) if margins else 0.0

    def combined(first: float, second: float) -> float:
        return math.sqrt(max(first**2 - 2 * correlation * first * second + second**2, 0))

    return {
        "value": new - old,
        "low": new - old - combined(new - new_low, old_high - old),
        "high": new - old + combined(new_high - new, old - old_low),
        "p": mcnemar_p(fixed, broken),
        "fixed": fixed,
        "broken": broken,
    }


def pooled_gain(before: Sequence[Fraction], after: Sequence[Fraction]) -> Gain:
    """For each row's share of seeds that got it right. With one seed, the sign-flip test is McNemar's."""
    if all(share in (0, 1) for share in (*before, *after)):
        return paired_gain([share == 1 for share in before], [share == 1 for share in after])
    import numpy as np

    differences = [new - old for old, new in zip(before, after, strict=True)]
    scale = math.lcm(*(difference.denominator for difference in differences))
    sizes = [abs(int(difference * scale)) for difference in differences if difference]
    # The distribution of the sum of those sizes that a coin makes positive.
    chances = np.ones(1)
    for size in sizes:
        chances = (np.pad(chances, (0, size)) + np.pad(chances, (size, 0))) / 2
    positive = int(sum(difference for difference in differences if difference > 0) * scale)
    value = float(sum(differences) / len(differences))
    spread = _Z * stdev(map(float, differences)) / math.sqrt(len(differences)) if len(differences) > 1 else 2.0
    p = min(1.0, 2 * float(chances[: min(positive, sum(sizes) - positive) + 1].sum()))
    return {"value": value, "low": max(value - spread, -1.0), "high": min(value + spread, 1.0), "p": p}


def holm(p_values: Sequence[float]) -> list[float]:
    """Each p, adjusted for the number of tests."""
    adjusted, highest = list(p_values), 0.0
    for rank, index in enumerate(sorted(range(len(p_values)), key=p_values.__getitem__)):
        adjusted[index] = highest = max(highest, min(1.0, (len(p_values) - rank) * p_values[index]))
    return adjusted
