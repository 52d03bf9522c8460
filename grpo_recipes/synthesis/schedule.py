"""Decides which kind of task comes next, so that the tools are covered evenly whatever the teacher is good at."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from grpo_recipes.synthesis.progress import Attempt

# A kind of task is given up after this many failures, and this many more for each success.
_FIRST_FAILURES = 6
_FAILURES_PER_SUCCESS = 10


@dataclass(frozen=True)
class Slot:
    """A kind of task. Its `group` gets a `share` of the rows, and within that it gets attempts by its `weight`.

    The rows of a slot without calls only accompany the others. Alone, they would teach a model to do nothing.
    """

    name: str
    group: str
    share: float
    weight: float = 1
    has_calls: bool = True


class Schedule:
    """Failures of an earlier command are not held against a slot, since the person may have mended their cause."""

    def __init__(self, slots: Sequence[Slot], earlier: Iterable[Attempt], rows_per_attempt: int) -> None:
        self._slots = {slot.name: slot for slot in slots}
        self._rows_per_attempt = rows_per_attempt
        self._numbers: dict[str, set[int]] = {name: set() for name in self._slots}
        # For each group: its rows with those that are hoped for from the attempts under way, and its latest failures.
        self._rows: Counter[str] = Counter()
        self._streaks: Counter[str] = Counter()
        self._rows_with_calls = 0
        self._successes: Counter[str] = Counter()
        self._failures: Counter[str] = Counter()
        for attempt in earlier:
            if attempt.slot in self._slots:
                self._numbers[attempt.slot].add(attempt.number)
                self._count_rows(attempt)

    def begin(self) -> Attempt | None:
        open_slots = [slot for slot in self._slots.values() if self._is_open(slot)]
        if not open_slots:
            return None
        slot = min(open_slots, key=self._priority)
        taken = self._numbers[slot.name]
        # An attempt that was interrupted gets its number again, and so finds its replies.
        number = min(set(range(len(taken) + 1)) - taken)
        taken.add(number)
        self._rows[slot.group] += self._rows_per_attempt
        return Attempt(slot.name, number)

    def end(self, attempt: Attempt) -> None:
        group = self._slots[attempt.slot].group
        self._rows[group] -= self._rows_per_attempt
        self._count_rows(attempt)
        if attempt.rows:
            self._streaks[group] = 0
        else:
            self._streaks[group] += 1
            self._failures[attempt.slot] += 1

    def _count_rows(self, attempt: Attempt) -> None:
        slot = self._slots[attempt.slot]
        self._rows[slot.group] += len(attempt.rows)
        self._successes[slot.name] += bool(attempt.rows)
        if slot.has_calls:
            self._rows_with_calls += len(attempt.rows)

    def _priority(self, slot: Slot) -> tuple[float, float]:
        """A group that keeps failing lets the others go first. The half gives a small share its turn among few rows."""
        served = self._rows[slot.group] + self._streaks[slot.group] + 0.5
        return served / slot.share, len(self._numbers[slot.name]) / slot.weight

    def _is_open(self, slot: Slot) -> bool:
        if not slot.has_calls and self._rows[slot.group] >= 2 * slot.share * self._rows_with_calls:
            return False
        return self._failures[slot.name] < _FIRST_FAILURES + _FAILURES_PER_SUCCESS * self._successes[slot.name]
