"""The one scoring path, for training, evaluation and the verb `score`."""

import math
import numbers
import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import TypeVar

from grpo_recipes.core.errors import InputError, ServiceError
from grpo_recipes.core.example import Example
from grpo_recipes.core.host import usable_cores
from grpo_recipes.core.verdict import Verdict

Input = TypeVar("Input")
Output = TypeVar("Output")
TermResult = float | Verdict | None


@dataclass(frozen=True)
class Term:
    name: str
    function: Callable[[str, Example], TermResult]
    weight: float
    slow: bool = False


@dataclass(frozen=True)
class Score:
    """A term that does not apply is None, and so is the total where none applies."""

    total: float | None
    terms: dict[str, float | None]
    verdict: Verdict


@dataclass(frozen=True)
class Scorer:
    terms: Sequence[Term]
    judge: Callable[[str, Example], Verdict | bool | None] | None
    workers: int | None = None

    def score(self, completion: str, example: Example) -> Score:
        return self.score_all([completion], [example])[0]

    def score_all(self, completions: Sequence[str], examples: Sequence[Example]) -> list[Score]:
        """Equal completions of one example are scored once, and slow terms for several completions at a time."""
        # Episodes with one answer still differ in their costs.
        keys = [
            (text if type(text) is str else id(text), id(row)) for text, row in zip(completions, examples, strict=True)
        ]
        distinct = dict(zip(keys, zip(completions, examples, strict=True), strict=True))
        slow = [term for term in self.terms if term.slow]

        def slow_results(pair: tuple[str, Example]) -> dict[str, TermResult]:
            return {term.name: _result(term, *pair) for term in slow}

        ahead = in_parallel(slow_results, list(distinct.values()), self.workers if slow else 1)
        scores = {key: self._score(*pair, known) for (key, pair), known in zip(distinct.items(), ahead, strict=True)}
        return [scores[key] for key in keys]

    def written_answer(self, example: Example) -> str | None:
        """The gold answer as a model would write it, if one of the terms can say."""
        return self._written("write_answer", example)

    def written_wrong_answer(self, example: Example) -> str | None:
        """A well-formed answer that this row ought to refuse, if one of the terms can say."""
        return self._written("write_wrong_answer", example)

    def _written(self, method: str, example: Example) -> str | None:
        writers = (getattr(term.function, method, None) for term in self.terms)
        return next((text for write in writers if write and (text := write(example))), None)

    def _score(self, completion: str, example: Example, known: dict[str, TermResult]) -> Score:
        results = {t.name: known[t.name] if t.slow else _result(t, completion, example) for t in self.terms}
        values = {name: _reward_of(result) for name, result in results.items()}
        weighted = [term.weight * value for term in self.terms if (value := values[term.name]) is not None]
        verdict = _call("reward.judge", self.judge, completion, example) if self.judge else None
        if verdict is None:
            verdict = next((result for result in results.values() if isinstance(result, Verdict)), None)
        if verdict is None:
            verdict = next((value for value in values.values() if value is not None), 0) >= 1
        if not isinstance(verdict, Verdict):
            verdict = Verdict(bool(verdict))
        return Score(sum(weighted) if weighted else None, values, verdict)


def in_parallel(function: Callable[[Input], Output], items: list[Input], workers: int | None) -> list[Output]:
    """In threads, for work that waits on other processes. By default each rank takes its share of the cores."""
    workers = workers or min(16, usable_cores() // int(os.environ.get("LOCAL_WORLD_SIZE", 1)))
    if workers <= 1 or len(items) <= 1:
        return [function(item) for item in items]
    with ThreadPoolExecutor(workers) as pool:
        return list(pool.map(function, items))


def _reward_of(result: TermResult) -> float | None:
    return (1.0 if result.correct else float(result.credit)) if isinstance(result, Verdict) else result


def _call(where: str, function: Callable[[str, Example], Output], completion: str, example: Example) -> Output:
    try:
        return function(completion, example)
    except (InputError, ServiceError):
        raise
    except Exception as error:
        raise InputError(
            f"{where} raised {type(error).__name__} ({error}) on the example {example.id} with the completion "
            f"{completion[:80]!r}. It must handle any text."
        ) from error


def _result(term: Term, completion: str, example: Example) -> TermResult:
    result = _call(f"reward.terms.{term.name}", term.function, completion, example)
    if result is None:
        return None
    value = result.credit if isinstance(result, Verdict) else result
    if not isinstance(value, numbers.Real) or not math.isfinite(value):
        raise InputError(
            f"reward.terms.{term.name} returned {result!r:.80} for the example {example.id}. "
            "Return a finite number, or None where the reward does not apply."
        )
    return result if isinstance(result, Verdict) else float(value)
