"""Chooses a step's rows by what they can teach. All ranks see the same groups, and so choose the same rows."""

import copy
import random
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np

from grpo_recipes.training.step.row_order import Queue, RowQueue

# A small part counts as one of average size, but as no more than so many times its own.
_MOST_LIFT = 4
# A solved part is still drawn now and then, or nothing would show that it is being forgotten.
_WORTH_OF_SOLVED = 0.1
# A group with no correct completion teaches nothing, but its part only comes back if it is tried.
_WORTH_OF_FAILED = 0.5
# Each group moves its part's worth so far towards its own.
_RATE_OF_PART = 0.25
_RATE_OF_ALL = 0.02
# The most of a part's draws that go to rows which were only just within reach.
_RETRY_SHARE = 0.5
_GOLDEN_RATIO = (5**0.5 - 1) / 2


def worth_of(correct: int, scored: int) -> float:
    """How much a group's row has left to teach, from 0 to 1."""
    if not correct:
        return _WORTH_OF_FAILED
    return max(1 - correct / scored, _WORTH_OF_SOLVED)


class Parts:
    """The training rows by part. `names` has each row's."""

    def __init__(self, names: Sequence[str]) -> None:
        self.of_row = names
        self.rows: dict[str, list[int]] = defaultdict(list)
        for row, name in enumerate(names):
            self.rows[name].append(row)
        self.names = sorted(self.rows)
        sizes = np.array([len(self.rows[name]) for name in self.names])
        self.weights = np.clip(sizes.mean(), sizes, _MOST_LIFT * sizes)


class AdaptiveQueue:
    """Shares each step among the parts by their size and worth. `state` is saved with a checkpoint.

    Until a completion has been correct, nothing tells the parts apart, and the rows come from `at_first`.
    """

    def __init__(self, parts: Parts, seed: int, revisit_solved: float, at_first: Queue, state: dict[str, Any]) -> None:
        self._parts = parts
        self._seed = seed
        self._revisit_solved = revisit_solved
        self._at_first = at_first
        state = copy.deepcopy(state)
        self._has_succeeded = state.get("has_succeeded", False)
        self._draws = state.get("draws", 0)
        # A part that has not been drawn has this worth. With thousands of rare parts, that is most of them.
        self._usual_worth = state.get("usual_worth", _WORTH_OF_FAILED)
        self._worth: dict[str, float] = state.get("worth", {})
        self._queues: dict[str, dict[str, Any]] = state.get("queues", {})
        self._retries: dict[str, list[int]] = state.get("retries", {})

    @property
    def state(self) -> dict[str, Any]:
        return self._at_first.state | {
            "has_succeeded": self._has_succeeded,
            "draws": self._draws,
            "usual_worth": self._usual_worth,
            "worth": self._worth,
            "queues": self._queues,
            "retries": self._retries,
        }

    def take(self, count: int) -> list[int]:
        if not self._has_succeeded:
            return self._at_first.take(count)
        self._draws += 1
        chance = random.Random(f"{self._seed}:{self._draws}")
        rows = [self._next_of(name, chance) for name in self._share_out(count)]
        # Each rank takes a stretch of the rows, and one part's may all be slow.
        chance.shuffle(rows)
        return rows

    def record(self, row: int, correct: int, scored: int) -> None:
        if not scored:
            return
        name, worth = self._parts.of_row[row], worth_of(correct, scored)
        earlier = self._worth.get(name, self._usual_worth)
        self._worth[name] = earlier + _RATE_OF_PART * (worth - earlier)
        self._usual_worth += _RATE_OF_ALL * (worth - self._usual_worth)
        self._has_succeeded = self._has_succeeded or correct > 0
        if 0 < correct <= scored / 2 and row not in self._retries.get(name, ()):
            self._retries.setdefault(name, []).append(row)
        if self._revisit_solved < 1:
            queue = self._queue_of(name)
            queue.record(self._parts.rows[name].index(row), correct, scored)
            self._queues[name] = queue.state

    def _share_out(self, count: int) -> list[str]:
        """Systematic sampling: each part gets its share of the step, rounded up or down."""
        names = self._parts.names
        worths = np.array([self._worth.get(name, self._usual_worth) for name in names])
        ends = np.cumsum(self._parts.weights * worths)
        # These offsets spread evenly, so a part that is rounded down in one step is soon rounded up.
        offset = (random.Random(self._seed).random() + self._draws * _GOLDEN_RATIO) % 1
        points = (np.arange(count) + offset) / count * ends[-1]
        return [names[place] for place in np.searchsorted(ends, points)]

    def _next_of(self, name: str, chance: random.Random) -> int:
        if self._retries.get(name) and chance.random() < _RETRY_SHARE:
            return self._retries[name].pop(0)
        queue = self._queue_of(name)
        (place,) = queue.take(1)
        self._queues[name] = queue.state
        return self._parts.rows[name][place]

    def _queue_of(self, name: str) -> RowQueue:
        size = len(self._parts.rows[name])
        return RowQueue(size, self._seed, True, self._revisit_solved, self._queues.get(name, {}))
