"""The one scoring path, for training, evaluation and the verb `score`."""

import functools
import math
import numbers
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Protocol

from grpo_recipes.core.episode import Episode, Outcome
from grpo_recipes.core.errors import InputError, ServiceError
from grpo_recipes.core.example import Example
from grpo_recipes.core.verdict import Verdict
from grpo_recipes.rewards.failures import CircuitBreaker, Failure
from grpo_recipes.rewards.foreign import as_number, is_async
from grpo_recipes.rewards.term import Job, Samples, Term, TermResult
from grpo_recipes.system.parallel import in_parallel
from grpo_recipes.system.retries import RetryPolicy
from grpo_recipes.system.signals import require_most_scored

# A coroutine only waits, so the cores do not limit how many run.
_OPEN_COROUTINES = 16
# Fewer may be the rows' own fault, such as a conversation that is too long for the judge.
_FAILED_ROWS_OF_AN_OUTAGE = 3
# The usual errors of a function that was written for TRL's other format.
_OTHER_FORMAT = ("string indices", "got 'list'", "'list' object has no attribute")


@dataclass(frozen=True)
class Score:
    """A term that does not apply is None, and so is the total where none applies.

    If a term or the judge has failed, all are None, since the others' sum could not be compared with a whole one.
    """

    total: float | None
    terms: dict[str, float | None]
    verdict: Verdict
    # By the setting that names what failed: reward.terms.NAME, or reward.judge.
    failures: dict[str, Failure] = field(default_factory=dict)
    # Why the episode's environment broke down, in which case no term was asked.
    lost: str | None = None
    # What the judge of replies found, if the words were graded.
    review: Verdict | None = None

    @property
    def problem(self) -> str | None:
        return next((f"{where} raised {fault.text}" for where, fault in self.failures.items()), self.lost)


class Replayer(Protocol):
    """Makes episodes without a model, for rewards that look at the environment."""

    def play(self, scripts: Sequence[Sequence[str]], examples: Sequence[Example]) -> list[Episode]:
        """Each script has the replies of one episode."""

    def untouched(self, examples: Sequence[Example]) -> list[Outcome]:
        """Those of episodes without a call."""


@dataclass(frozen=True)
class Scorer:
    terms: Sequence[Term]
    judge: Callable[[str, Example], Verdict | bool | None] | None
    workers: int | None = None
    retry_policy: RetryPolicy = field(default_factory=RetryPolicy)
    replayer: Replayer | None = None

    def score(self, completion: str, example: Example) -> Score:
        return self.score_all([completion], [example])[0]

    def score_all(self, completions: Sequence[str], examples: Sequence[Example]) -> list[Score]:
        return self.score_batch(Samples(completions, examples))

    def score_batch(self, batch: Samples) -> list[Score]:
        lost = [each.outcome.problem if isinstance(each, Episode) else None for each in batch.completions]
        sound = [place for place, problem in enumerate(lost) if not problem]
        scores = iter(self._scores(batch.at(sound) if any(lost) else batch))
        nothing = dict.fromkeys(term.name for term in self.terms)
        return [Score(None, nothing, Verdict(False), lost=problem) if problem else next(scores) for problem in lost]

    def _scores(self, batch: Samples) -> list[Score]:
        if not batch.completions:
            return []
        # Terms that wait for a service wait together.
        first = [term for term in self.terms if not term.reviews]
        waiting = [term for term in first if term.waits_for_a_service]
        found = in_parallel(lambda term: self._results(term, batch), waiting, len(waiting) or 1)
        waited = {term.name: results for term, results in zip(waiting, found, strict=True)}
        results = {term.name: waited.get(term.name) or self._results(term, batch) for term in first}
        not_asked = dict.fromkeys(term.name for term in self.terms)
        scores = [
            self._score(not_asked | {name: found[place] for name, found in results.items()}, verdict)
            for place, verdict in enumerate(self._verdicts(batch))
        ]
        for term in self.reviewers:
            correct = [place for place, score in enumerate(scores) if score.verdict.correct]
            for place, review in zip(correct, self._results(term, batch.at(correct)), strict=True):
                scores[place] = _reviewed(scores[place], term, review)
        return scores

    @property
    def reviewers(self) -> list[Term]:
        return [term for term in self.terms if term.reviews]

    def require_most_reviewed(self, problems: Mapping[int, str | None]) -> None:
        """`problems` has each row that was reviewed or failed. Among all rows, a judge that is down would not show."""
        if self.reviewers and sum(map(bool, problems.values())) >= _FAILED_ROWS_OF_AN_OUTAGE:
            require_most_scored(list(problems.values()))

    def _verdicts(self, batch: Samples) -> list[Verdict | bool | Failure | None]:
        verdicts: list[Verdict | bool | Failure | None] = [None] * len(batch.completions)
        if not self.judge:
            return verdicts
        breaker = CircuitBreaker(self.retry_policy, slow=False)
        for job in _each_distinct(self.judge, batch):
            verdict = _blaming("reward.judge", job, batch, breaker)
            for place in job.places:
                verdicts[place] = verdict
        return verdicts

    def without_models(self) -> "Scorer":
        """For trying many made-up completions, which a judge would have to be paid for."""
        return replace(self, terms=[term for term in self.terms if not term.is_model])

    def usage(self) -> Counter[str]:
        """What the terms have asked of their services so far, in this process."""
        usage: Counter[str] = Counter()
        for term in self.terms:
            if term.batched:
                usage.update({f"{term.name}/{name}": count for name, count in term.batched.usage.items()})
        return usage

    def written_answer(self, example: Example) -> str | None:
        """The gold answer as a model would write it, if one of the terms can say."""
        return self._written("write_answer", example)

    def written_wrong_answer(self, example: Example) -> str | None:
        """A well-formed answer that this row ought to refuse, if one of the terms can say."""
        return self._written("write_wrong_answer", example)

    def _written(self, method: str, example: Example) -> str | None:
        for term in self.terms:
            write = getattr(term.function, method, None)
            text = write(example) if write else None
            if text:
                return text
        return None

    def _results(self, term: Term, batch: Samples) -> list[TermResult | Failure]:
        where = f"reward.terms.{term.name}"
        jobs = term.batched.jobs(batch) if term.batched else _each_distinct(term.function, batch)
        breaker = CircuitBreaker(self.retry_policy, term.waits_for_a_service)
        outcomes = in_parallel(lambda job: _blaming(where, job, batch, breaker), jobs, self._workers_for(term))
        results: list[TermResult | Failure] = [None] * len(batch.completions)
        for job, outcome in zip(jobs, outcomes, strict=True):
            is_list = term.batched and not isinstance(outcome, Failure)
            values = _listed(where, outcome, len(job.places)) if is_list else [outcome] * len(job.places)
            for place, value in zip(job.places, values, strict=True):
                results[place] = _checked(where, value, batch.examples[place])
        return results

    def _workers_for(self, term: Term) -> int | None:
        if not term.slow:
            return 1
        if term.batched and term.batched.concurrency:
            return term.batched.concurrency
        return self.workers or (_OPEN_COROUTINES if is_async(term.function) else None)

    def _score(self, results: dict[str, TermResult | Failure], verdict: Verdict | bool | Failure | None) -> Score:
        outcomes = {f"reward.terms.{name}": result for name, result in results.items()} | {"reward.judge": verdict}
        failures = {where: outcome for where, outcome in outcomes.items() if isinstance(outcome, Failure)}
        if failures:
            return Score(None, dict.fromkeys(results), Verdict(False), failures)
        values = {name: _reward_of(result) for name, result in results.items()}
        pairs = [(term, values[term.name]) for term in self.terms]
        applying = [(term, value) for term, value in pairs if value is not None]
        total = sum(term.weight * value for term, value in applying) if applying else None
        if verdict is None:
            verdict = next((result for result in results.values() if isinstance(result, Verdict)), None)
        if verdict is None:
            verdict = next((value for term, value in applying if not term.is_model), 0) >= 1
        if not isinstance(verdict, Verdict):
            verdict = Verdict(bool(verdict))
        return Score(total, values, verdict)


def _reviewed(score: Score, term: Term, review: TermResult | Failure) -> Score:
    if isinstance(review, Failure):
        return Score(None, dict.fromkeys(score.terms), Verdict(False), {f"reward.terms.{term.name}": review})
    if not isinstance(review, Verdict):
        return score
    verdict = score.verdict
    if not review.correct:
        verdict = replace(verdict, correct=False, lenient=False, mistake=review.mistake)
    value = float(review.correct)
    return Score((score.total or 0) + term.weight * value, score.terms | {term.name: value}, verdict, review=review)


def _each_distinct(function: Callable[[str, Example], object], batch: Samples) -> list[Job]:
    """Equal completions of one example are scored once. Episodes with one answer still differ in their costs."""
    jobs: dict[object, Job] = {}
    for place, (text, row) in enumerate(zip(batch.completions, batch.examples, strict=True)):
        key = text if type(text) is str else id(text), id(row)
        jobs.setdefault(key, Job([], functools.partial(function, text, row))).places.append(place)
    return list(jobs.values())


def _reward_of(result: Any) -> float | None:
    if not isinstance(result, Verdict):
        return result
    return 1.0 if result.correct else float(result.credit)


def _blaming(where: str, job: Job, batch: Samples, breaker: CircuitBreaker) -> Any:
    try:
        return breaker.call(job.call)
    except (InputError, ServiceError):
        raise
    except Exception as error:
        first = job.places[0]
        raise mishandled(where, Failure.of(error), batch.completions[first], batch.examples[first]) from error


def mishandled(where: str, failure: Failure, completion: str, example: Example) -> InputError:
    problem = (
        f"{where} raised {failure.text} on the example {example.id} with the completion "
        f"{completion[:80]!r}. It must handle any text."
    )
    if any(words in failure.text for words in _OTHER_FORMAT):
        problem += " If it was written for TRL, set reward.completions_as=text or messages."
    return InputError(problem)


def _listed(where: str, values: Any, count: int) -> list[Any]:
    if not hasattr(values, "__len__") or isinstance(values, str | dict) or len(values) != count:
        raise InputError(
            f"{where} returned {values!r:.80} for {count} completions. Return a list with a reward for each."
        )
    return [as_number(value) for value in values]


def _checked(where: str, result: Any, example: Example) -> TermResult | Failure:
    if result is None or isinstance(result, Failure):
        return result
    value = result.credit if isinstance(result, Verdict) else result
    if not isinstance(value, numbers.Real) or not math.isfinite(value):
        raise InputError(
            f"{where} returned {result!r:.80} for the example {example.id}. "
            "Return a finite number, or None where the reward does not apply."
        )
    return result if isinstance(result, Verdict) else float(value)
