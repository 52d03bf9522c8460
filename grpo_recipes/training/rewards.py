"""Presents the run's scorer to TRL as one reward function for each term."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

from grpo_recipes.core.episode import Episode
from grpo_recipes.core.example import RenderedExample
from grpo_recipes.data.prompts import decode_completion
from grpo_recipes.rewards.scorer import Score, Scorer


def reward_functions(
    scorer: Scorer, rows: Sequence[RenderedExample], tokenizer: Any, stop_ids: Sequence[int], tools: Sequence[str]
) -> list[Callable[..., list[float | None]]]:
    """The dataset carries only a row number, since Arrow would reshape tools and arguments."""
    scores: list[Score] = []

    def score_batch(row: list[int], completions: list[str], completion_ids: Any, log_metric: Any, **_: Any) -> None:
        if not tools:
            # TRL's own decoding drops special tokens, which the call tags may be.
            pairs = zip(row, completion_ids, strict=True)
            completions = [decode_completion(tokenizer, rows[number].prompt, ids, stop_ids) for number, ids in pairs]
        scores[:] = scorer.score_all(completions, [rows[number].example for number in row])
        for completion, score in zip(completions, scores, strict=True):
            log_metric("full_match_rate", float(score.verdict.correct))
            if score.verdict.name_match is not None:
                log_metric("name_match_rate", float(score.verdict.name_match))
            for name, value in _episode_metrics(completion, tools) if isinstance(completion, Episode) else ():
                log_metric(name, float(value))

    def function_for(name: str) -> Callable[..., list[float | None]]:
        def function(**batch: Any) -> list[float | None]:
            # TRL calls the terms in order, so the first one scores for all.
            if name == scorer.terms[0].name:
                score_batch(**batch)
            return [score.terms[name] for score in scores]

        function.__name__ = name
        return function

    return [function_for(term.name) for term in scorer.terms]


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
