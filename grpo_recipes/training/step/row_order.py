"""The order in which training rows are sampled. It depends on the seed and the step alone, so a resume repeats it."""

import random
from dataclasses import dataclass
from typing import Any, Protocol

import torch


class Queue(Protocol):
    """Gives a step its rows. All ranks hold the same queue, and `state` is saved with a checkpoint."""

    @property
    def state(self) -> dict[str, Any]: ...

    def take(self, count: int) -> list[int]: ...

    def record(self, row: int, correct: int, scored: int) -> None:
        """How many completions of the row's group were correct, of those that have a score."""


def epoch_order(rows: int, seed: int, epoch: int, shuffles: bool) -> list[int]:
    if not shuffles:
        return list(range(rows))
    generator = torch.Generator().manual_seed(hash((seed, epoch)) % 2**32)
    return torch.randperm(rows, generator=generator).tolist()


@dataclass(frozen=True)
class WholeSteps:
    """TRL's way, after `draws` steps that have sampled. An epoch leaves out the rows that would not fill a step."""

    rows: int
    seed: int
    shuffles: bool
    draws: int

    @property
    def state(self) -> dict[str, Any]:
        return {}

    def take(self, count: int) -> list[int]:
        epoch, place = divmod(self.draws, self.rows // count)
        return epoch_order(self.rows, self.seed, epoch, self.shuffles)[place * count : (place + 1) * count]

    def record(self, row: int, correct: int, scored: int) -> None:
        pass


class RowQueue:
    """The rows, epoch after epoch, in any numbers. A solved one is used with the chance `revisit_solved`."""

    def __init__(self, rows: int, seed: int, shuffles: bool, revisit_solved: float, state: dict[str, Any]) -> None:
        self._rows = rows
        self._seed = seed
        self._shuffles = shuffles
        self._revisit_solved = revisit_solved
        self._position = state.get("position", 0)
        self._solved = set(state.get("solved", ()))
        self._order = epoch_order(rows, seed, self._position // rows, shuffles)

    @property
    def state(self) -> dict[str, Any]:
        return {"position": self._position, "solved": sorted(self._solved)}

    def take(self, count: int) -> list[int]:
        taken: list[int] = []
        while len(taken) < count:
            row = self._next()
            if row not in self._solved or self._revisits():
                taken.append(row)
        return taken

    def record(self, row: int, correct: int, scored: int) -> None:
        if 0 < correct == scored and self._revisit_solved < 1:
            self._solved.add(row)
        else:
            self._solved.discard(row)

    def _next(self) -> int:
        epoch, place = divmod(self._position, self._rows)
        if place == 0:
            self._order = epoch_order(self._rows, self._seed, epoch, self._shuffles)
        self._position += 1
        return self._order[place]

    def _revisits(self) -> bool:
        return random.Random(f"{self._seed}:{self._position}").random() < self._revisit_solved
