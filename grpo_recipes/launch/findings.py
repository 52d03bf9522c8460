"""Collects the problems and warnings of many checks."""

from collections.abc import Callable, Iterable
from typing import Any, TypeVar

from grpo_recipes.core.errors import InputError
from grpo_recipes.core.finding import Finding
from grpo_recipes.run.run import Run

T = TypeVar("T")


class Findings:
    """Each check runs if what it needs is there, so that one attempt shows every mistake."""

    def __init__(self, run: Run) -> None:
        self.problems: list[str] = []
        self.warnings: list[str] = []
        self._ignored = run.check.ignore

    def attempt(self, step: Callable[..., T], *needs: Any) -> T:
        """The step's result for these arguments. It is None if it fails, or if one of them is None."""
        try:
            if all(need is not None for need in needs):
                return step(*needs)
        except InputError as error:
            self.problems += error.problems
        return None  # type: ignore[return-value]

    def check(self, step: Callable[..., Iterable[Finding]], *needs: Any) -> None:
        for finding in self.attempt(lambda *given: list(step(*given)), *needs) or ():
            if not finding.refuses or finding.topic in self._ignored:
                self.warnings.append(finding.text)
            else:
                override = f" To go on regardless, add check.ignore=[{finding.topic}]." if finding.topic else ""
                self.problems.append(finding.text + override)

    def refuse(self) -> None:
        if self.problems:
            raise InputError(*dict.fromkeys(self.problems), warnings=self.warnings)
