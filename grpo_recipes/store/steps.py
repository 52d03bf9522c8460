"""Where a stage that trains in steps keeps its metrics and its checkpoints."""

import json
import math
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, cast

from pydantic import FiniteFloat, TypeAdapter

from grpo_recipes.store.files import read_lines, write_lines
from grpo_recipes.store.results import Metrics
from grpo_recipes.store.state import StateChanges, StepCounts

_NUMBERS = TypeAdapter(dict[str, int | FiniteFloat | None])


@dataclass(frozen=True)
class StepLog:
    """GRPO's files and keys lie at the top of the run, and any other stage's under its name."""

    stage: str
    metrics: Path
    checkpoints: Path

    @classmethod
    def of(cls, stage: str, run: Path) -> "StepLog":
        own = "" if stage == "grpo" else stage
        return cls(stage, run / own / "metrics.jsonl", run / "checkpoints" / own)

    @property
    def prefix(self) -> str:
        """For its metrics' names, where they stand beside another stage's."""
        return "" if self.stage == "grpo" else f"{self.stage}/"

    def counts(self, state: StateChanges) -> StepCounts:
        found = cast(dict[str, Any], state)
        found = found if self.stage == "grpo" else found.get(self.stage) or {}
        return cast(StepCounts, {key: found.get(key, 0) for key in StepCounts.__annotations__})

    def with_counts(self, state: StateChanges, **counts: int) -> StateChanges:
        return cast(StateChanges, counts if self.stage == "grpo" else {self.stage: {**self.counts(state), **counts}})

    def read(self, skip_damaged: bool = True) -> list[Metrics]:
        """A damaged line must not keep anyone from following, stopping or resuming a run."""
        return read_lines(self.metrics, _step, skip_damaged)

    def write(self, lines: Iterable[Metrics]) -> None:
        write_lines(self.metrics, lines)

    def append(self, metrics: Metrics) -> None:
        with self.metrics.open("a", encoding="utf-8") as file:
            file.write(json.dumps(as_json_numbers(metrics)) + "\n")

    def rewind(self, step: int) -> None:
        """Steps after the checkpoint will be trained, and logged, again."""
        self.write(line for line in self.read() if line["step"] <= step)


def as_json_numbers(metrics: Metrics) -> Metrics:
    return {k: None if isinstance(v, float) and not math.isfinite(v) else v for k, v in metrics.items()}


def _step(line: object) -> Metrics:
    if not isinstance((metrics := _NUMBERS.validate_python(line))["step"], int):
        raise ValueError("its step is not a whole number")
    return metrics
