"""Where a stage that trains in steps keeps its metrics and its checkpoints."""

import json
import math
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, cast

from pydantic import FiniteFloat, TypeAdapter

from grpo_recipes.store import migrate
from grpo_recipes.store.files import read_lines, write_lines
from grpo_recipes.store.results import Metrics, SampledGroup
from grpo_recipes.store.state import StateChanges, StepCounts

_MAIN = "grpo"
_NUMBERS = TypeAdapter(dict[str, int | FiniteFloat | None])
_GROUP = TypeAdapter(SampledGroup)


@dataclass(frozen=True)
class StepLog:
    """GRPO's files and keys lie at the top of the run, and any other stage's under its name."""

    stage: str
    metrics: Path
    checkpoints: Path

    @classmethod
    def of(cls, stage: str, run: Path) -> "StepLog":
        own = "" if stage == _MAIN else stage
        return cls(stage, run / own / "metrics.jsonl", run / "checkpoints" / own)

    @property
    def groups(self) -> Path:
        return self.metrics.with_name("groups.jsonl")

    @property
    def is_main(self) -> bool:
        return self.stage == _MAIN

    @property
    def prefix(self) -> str:
        """For its metrics' names, where they stand beside another stage's."""
        return "" if self.is_main else f"{self.stage}/"

    @property
    def section(self) -> str:
        """The section of the settings that has the stage's trainer fields."""
        return "trainer" if self.is_main else self.stage

    @property
    def step_name(self) -> str:
        return "step" if self.is_main else f"{self.stage.upper()} step"

    def counts(self, state: StateChanges) -> StepCounts:
        found = cast(dict[str, Any], state)
        if not self.is_main:
            found = found.get(self.stage) or {}
        return cast(StepCounts, {key: found.get(key, 0) for key in StepCounts.__annotations__})

    def with_counts(self, state: StateChanges, **counts: int) -> StateChanges:
        return cast(StateChanges, counts if self.is_main else {self.stage: {**self.counts(state), **counts}})

    def read(self, skip_damaged: bool = True) -> list[Metrics]:
        """A damaged line must not keep anyone from following, stopping or resuming a run."""
        return [migrate.step(line) for line in self.written(skip_damaged)]

    def written(self, skip_damaged: bool = True) -> list[Metrics]:
        """The lines as they are in the file, for whoever writes them back."""
        return read_lines(self.metrics, _step, skip_damaged)

    def write(self, lines: Iterable[Metrics]) -> None:
        write_lines(self.metrics, lines)

    def append(self, metrics: Metrics) -> None:
        with self.metrics.open("a", encoding="utf-8") as file:
            file.write(json.dumps(as_json_numbers(metrics)) + "\n")

    def rewind(self, step: int) -> None:
        """Steps after the checkpoint will be trained, and logged, again."""
        self.write(line for line in self.written() if line["step"] <= step)
        if self.groups.exists():
            write_lines(self.groups, [group for group in self.read_groups() if group["step"] <= step])

    def read_groups(self) -> list[SampledGroup]:
        """They are only examples, so a damaged one is left out."""
        return read_lines(self.groups, _GROUP.validate_python, skip_damaged=True)


def as_json_numbers(metrics: Metrics) -> Metrics:
    return {k: None if isinstance(v, float) and not math.isfinite(v) else v for k, v in metrics.items()}


def _step(line: object) -> Metrics:
    metrics = _NUMBERS.validate_python(line)
    if not isinstance(metrics["step"], int):
        raise ValueError("its step is not a whole number")
    return metrics
