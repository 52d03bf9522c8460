"""Counts what the teacher has been paid, and refuses a request that could exceed the budget."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from grpo_recipes.config.schema import Teacher
from grpo_recipes.core.errors import InputError
from grpo_recipes.synthesis.options import Options
from grpo_recipes.system.text import dollars


@dataclass(frozen=True)
class Usage:
    requests: int = 0
    read: int = 0
    written: int = 0

    def __add__(self, other: "Usage") -> "Usage":
        return Usage(self.requests + other.requests, self.read + other.read, self.written + other.written)

    def __mul__(self, factor: float) -> "Usage":
        return Usage(round(self.requests * factor), round(self.read * factor), round(self.written * factor))


def tokens_in(text: str) -> int:
    """A guess on the high side, since we do not have the teacher's tokenizer."""
    return len(text.encode(errors="replace")) // 3 + 1


class BudgetSpent(Exception):
    pass


class Budget:
    def __init__(self, options: Options, teacher: Teacher, spent: Usage) -> None:
        self._options, self._teacher = options, teacher
        self._has_prices = teacher.input_price is not None and teacher.output_price is not None
        if options.budget and not self._has_prices:
            raise InputError(
                "budget is in dollars, so it needs teacher.input_price and teacher.output_price, each for a million "
                "tokens. Or limit the tokens with budget_tokens=N."
            )
        self._lock = threading.Lock()
        self._open: list[Usage] = []
        self.spent = spent

    @contextmanager
    def reserving(self, most: Usage) -> Iterator[None]:
        """Requests that are under way count with the most that they can cost."""
        with self._lock:
            if self.is_exceeded_by(sum(self._open, self.spent + most)):
                raise BudgetSpent
            self._open.append(most)
        try:
            yield
        finally:
            with self._lock:
                self._open.remove(most)

    def pay(self, usage: Usage) -> None:
        with self._lock:
            self.spent += usage

    def is_exceeded_by(self, usage: Usage) -> bool:
        options = self._options
        if options.budget_tokens and usage.read + usage.written > options.budget_tokens:
            return True
        return options.budget is not None and self._price(usage) > options.budget

    def describe(self, usage: Usage) -> str:
        text = f"{usage.requests:,} requests, {usage.read:,} tokens read and {usage.written:,} written"
        if self._has_prices:
            text += f", for {dollars(self._price(usage))}"
        return text

    def _price(self, usage: Usage) -> float:
        teacher = self._teacher
        return (usage.read * (teacher.input_price or 0) + usage.written * (teacher.output_price or 0)) / 1e6
