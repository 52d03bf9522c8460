"""Presents the run's scorer to TRL as one reward function for each term."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from grpo_recipes.core import ranks
from grpo_recipes.core.episode import Episode
from grpo_recipes.core.example import RenderedExample
from grpo_recipes.core.signals import require_most_scored
from grpo_recipes.data.prompts import decode_completion
from grpo_recipes.rewards.scorer import Score, Scorer
from grpo_recipes.rewards.term import Batch
from grpo_recipes.run.reward_terms import measures_reward
from grpo_recipes.training.context import StageContext

_FROM_THE_TRAINER = ("completion_ids", "trainer_state", "log_extra", "log_metric")


class BatchScorer:
    """The dataset carries only a row number, since Arrow would reshape tools and arguments."""

    def __init__(self, context: StageContext, stops: Sequence[int], tools: Sequence[str]) -> None:
        self._scorer: Scorer = context.evaluator.scorer
        self._rows: Sequence[RenderedExample] = context.rows
        self._tokenizer, self._status, self._stops, self._tools = context.tokenizer, context.status, stops, tools
        self._knows_correct = not measures_reward(context.run.reward, [row.example for row in self._rows])
        self._has_warned = False
        # Those of this rank's latest completions.
        self.scores: list[Score] = []

    def reward_functions(self) -> list[Callable[..., list[float | None]]]:
        return [self._function_for(term.name) for term in self._scorer.terms]

    def _function_for(self, name: str) -> Callable[..., list[float | None]]:
        def function(**batch: Any) -> list[float | None]:
            # TRL calls the terms in order, so the first one scores for all.
            if name == self._scorer.terms[0].name:
                self._score(batch["row"], batch["completions"], {key: batch[key] for key in _FROM_THE_TRAINER})
            return [score.terms[name] for score in self.scores]

        function.__name__ = name
        return function

    def _score(self, numbers: list[int], completions: list[str], training: dict[str, Any]) -> None:
        if not isinstance(completions[0], Episode):
            # TRL's own decoding drops special tokens, which the call tags may be.
            pairs = zip(numbers, training["completion_ids"], strict=True)
            completions = [
                decode_completion(self._tokenizer, self._rows[n].prompt, ids, self._stops) for n, ids in pairs
            ]
        used, log_metric = self._scorer.usage(), training["log_metric"]
        needs_groups = any(term.batched and term.batched.needs_groups for term in self._scorer.terms)
        self.scores = (self._by_whole_groups if needs_groups else self._here)(numbers, completions, training)
        self._account(used, log_metric)
        for completion, score in zip(completions, self.scores, strict=True):
            if self._knows_correct and not score.problem:
                log_metric("full_match_rate", float(score.verdict.correct))
            if score.verdict.name_match is not None:
                log_metric("name_match_rate", float(score.verdict.name_match))
            for name, value in _episode_metrics(completion, self._tools) if isinstance(completion, Episode) else ():
                log_metric(name, float(value))

    def _here(self, numbers: list[int], completions: list[str], training: dict[str, Any]) -> list[Score]:
        return self._scorer.score_batch(Batch(completions, [self._rows[n].example for n in numbers], True, training))

    def _by_whole_groups(self, numbers: list[int], completions: list[str], training: dict[str, Any]) -> list[Score]:
        """A group may lie on several ranks. The first that has a part of it scores all of it."""
        everyone: list[list[Any]] = ranks.gather(
            list(zip(numbers, completions, training["completion_ids"], strict=True))
        )
        owner = {row: rank for rank, theirs in reversed(list(enumerate(everyone))) for row, _, _ in theirs}
        mine = {
            (rank, place): item
            for rank, theirs in enumerate(everyone)
            for place, item in enumerate(theirs)
            if owner[item[0]] == ranks.rank()
        }
        rows, texts, ids = ([item[part] for item in mine.values()] for part in range(3))
        scores = dict(zip(mine, self._here(rows, texts, training | {"completion_ids": ids}), strict=True))
        every = {key: score for theirs in ranks.gather(scores) for key, score in theirs.items()}
        return [every[ranks.rank(), place] for place in range(len(numbers))]

    def _account(self, used_before: Counter[str], log_metric: Callable[[str, float], None]) -> None:
        used = {name: count - used_before[name] for name, count in self._scorer.usage().items()}
        everyone = ranks.gather(([score.problem for score in self.scores], used))
        problems = [problem for theirs, _ in everyone for problem in theirs]
        require_most_scored(problems)
        for name in used:
            log_metric(f"usage/{name}", sum(theirs[name] for _, theirs in everyone))
        if any(problems) or any(term.slow and not term.ours for term in self._scorer.terms):
            log_metric("unscored_rate", sum(map(bool, problems)) / len(problems))
        if any(problems) and not self._has_warned:
            self._has_warned = True
            self._status.warn(f"some completions are left out of their groups. {next(filter(None, problems))}")


def _episode_metrics(episode: Episode, tools: Sequence[str]) -> Iterator[tuple[str, float]]:
    yield "episodes/turns", episode.turns
    yield "episodes/seconds", episode.seconds
    yield "episodes/answered", episode.ending == "answered"
    yield "episodes/refused_calls", sum(call.name is None for call in episode.calls)
    if episode.joules is not None:
        yield "episodes/joules", episode.joules
    for name in tools:
        yield f"tools/{name}/calls", sum(call.name == name for call in episode.calls)
        yield f"tools/{name}/failures", sum(call.name == name and call.failed for call in episode.calls)
