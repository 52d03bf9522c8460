"""How often each part of the training rows, such as one tool's, was answered rightly, and which parts collapsed."""

import math
import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from grpo_recipes.store.results import Metrics

_SAMPLED = re.compile(r"parts/(.+)/sampled", re.DOTALL)
_ALMOST_NEVER = 0.1
_CHANCE = 0.05
# With fewer, no course of a part would be clear, so it does not count as a test that could err.
_FEWEST_DRAWS = 6
_NAMED = 3


@dataclass(frozen=True)
class Count:
    correct: float
    sampled: float

    @property
    def share(self) -> float:
        return self.correct / self.sampled

    @property
    def is_almost_never_right(self) -> bool:
        return self.share <= _ALMOST_NEVER

    def __str__(self) -> str:
        return f"{self.correct:.0f} of {self.sampled:.0f}"


def total(counts: Sequence[Count]) -> Count:
    return Count(sum(count.correct for count in counts), sum(count.sampled for count in counts))


@dataclass(frozen=True)
class PartHistory:
    """The steps that drew the part, and its completions in each."""

    name: str
    steps: list[int]
    counts: list[Count]

    @property
    def first_third(self) -> Count:
        return total(self.counts[: math.ceil(len(self.counts) / 3)])

    @property
    def last_third(self) -> Count:
        return total(self.counts[-math.ceil(len(self.counts) / 3) :])


@dataclass(frozen=True)
class Collapse:
    name: str
    step: int
    before: Count
    after: Count


def part_histories(lines: Sequence[Metrics]) -> list[PartHistory]:
    """Those that were sampled most come first."""
    found: dict[str, dict[int, Count]] = defaultdict(dict)
    for line in lines:
        for metric, sampled in line.items():
            match = _SAMPLED.fullmatch(metric)
            if match and sampled:
                found[match[1]][line["step"]] = Count(line.get(f"parts/{match[1]}/correct") or 0, sampled)
    histories = [PartHistory(name, list(counts), list(counts.values())) for name, counts in found.items()]
    return sorted(histories, key=lambda history: (-total(history.counts).sampled, history.name))


def joined(name: str, histories: Sequence[PartHistory]) -> PartHistory:
    by_step: dict[int, list[Count]] = defaultdict(list)
    for history in histories:
        for step, count in zip(history.steps, history.counts, strict=True):
            by_step[step].append(count)
    steps = sorted(by_step)
    return PartHistory(name, steps, [total(by_step[step]) for step in steps])


def collapses(histories: Sequence[PartHistory], group_size: int) -> list[Collapse]:
    """The parts that were often right, and then almost never until the end. The largest falls come first.

    In a run whose parts do not change, the chance of naming any is below 5%, however many there are.
    """
    tested = [history for history in histories if len(history.steps) >= _FEWEST_DRAWS]
    found = [_collapse(history, group_size, _CHANCE / len(tested)) for history in tested]
    return sorted(filter(None, found), key=lambda collapse: -collapse.before.share)


def describe_collapses(found: Sequence[Collapse]) -> str:
    named = [
        f"{each.name}, right in {each.before} completions before step {each.step} and in {each.after} from then on"
        for each in found[:_NAMED]
    ]
    more = f"; and {len(found) - _NAMED} more" if len(found) > _NAMED else ""
    return f"Collapsed in training: {'; '.join(named)}{more}."


def _collapse(history: PartHistory, group_size: int, level: float) -> Collapse | None:
    """A group's completions tend to be right or wrong together, so the test counts steps and not completions.

    It asks how rarely the good steps would lie so early if the steps came in any order. The fall may begin after the
    last good step, or after an earlier one, since a lucky step does not revive a part. Each such try gets half of the
    level that is left.
    """
    counts = history.counts
    good = [place for place, count in enumerate(counts) if not count.is_almost_never_right]
    for lucky, place in enumerate(reversed(good)):
        level /= 2
        start = place + 1
        if start == len(counts):
            continue
        before, after = total(counts[:start]), total(counts[start:])
        is_steep = after.is_almost_never_right and after.share <= before.share / 4
        # A part that is drawn less than before has more bad steps, though it is as good as it was.
        has_enough_groups = (1 - before.share) ** (after.sampled / group_size) < _CHANCE
        if is_steep and has_enough_groups and _chance_of_so_few(len(counts), len(good), start, lucky) < level:
            return Collapse(history.name, history.steps[start], before, after)
    return None


def _chance_of_so_few(steps: int, good: int, start: int, lucky: int) -> float:
    """That at most `lucky` of the good steps lie from `start` on. This is Fisher's exact test."""
    ways = sum(math.comb(steps - start, late) * math.comb(start, good - late) for late in range(lucky + 1))
    return ways / math.comb(steps, good)
