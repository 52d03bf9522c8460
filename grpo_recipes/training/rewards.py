"""Presents the run's scorer to TRL as one reward function for each term."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

from grpo_recipes.core.episode import Episode
from grpo_recipes.core.example import RenderedExample
from grpo_recipes.data.prompts import decode_completion
from grpo_recipes.rewards.scorer import Score, Scorer


class BatchScorer:
    """The dataset carries only a row number, since Arrow would reshape tools and arguments."""

    def __init__(
        self,
        scorer: Scorer,
        rows: Sequence[RenderedExample],
        tokenizer: Any,
        stops: Sequence[int],
        tools: Sequence[str],
    ) -> None:
        self._scorer, self._rows, self._tokenizer, self._stops, self._tools = scorer, rows, tokenizer, stops, tools
        # Those of this rank's latest completions.
        self.scores: list[Score] = []

    def reward_functions(self) -> list[Callable[..., list[float | None]]]:
        return [self._function_for(term.name) for term in self._scorer.terms]

    def _function_for(self, name: str) -> Callable[..., list[float | None]]:
        def function(**batch: Any) -> list[float | None]:
            # TRL calls the terms in order, so the first one scores for all.
            if name == self._scorer.terms[0].name:
                self._score(**batch)
            return [score.terms[name] for score in self.scores]

        function.__name__ = name
        return function

    def _score(self, row: list[int], completions: list[str], completion_ids: Any, log_metric: Any, **_: Any) -> None:
        rows = [self._rows[number] for number in row]
        if not self._tools:
            # TRL's own decoding drops special tokens, which the call tags may be.
            pairs = zip(rows, completion_ids, strict=True)
            completions = [decode_completion(self._tokenizer, each.prompt, ids, self._stops) for each, ids in pairs]
        self.scores = self._scorer.score_all(completions, [each.example for each in rows])
        for completion, score in zip(completions, self.scores, strict=True):
            log_metric("full_match_rate", float(score.verdict.correct))
            if score.verdict.name_match is not None:
                log_metric("name_match_rate", float(score.verdict.name_match))
            for name, value in _episode_metrics(completion, self._tools) if isinstance(completion, Episode) else ():
                log_metric(name, float(value))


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
