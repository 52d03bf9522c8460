"""Scores this rank's completions of a step with the run's scorer."""

from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any

from transformers import TrainerState

from grpo_recipes.core.example import Example
from grpo_recipes.rewards.scorer import Score, Scorer
from grpo_recipes.rewards.term import Samples
from grpo_recipes.system import ranks
from grpo_recipes.system.signals import require_most_scored
from grpo_recipes.training.step.metrics import StepMetrics

# A training row, what the rewards read of a completion, and its tokens.
ToScore = tuple[int, str, list[int]]


class StepScorer:
    """`knows_correct` is false where nothing says what is correct, and only the mean reward counts."""

    def __init__(
        self, scorer: Scorer, examples: Sequence[Example], knows_correct: bool, warn: Callable[[str], None]
    ) -> None:
        self._scorer = scorer
        self._examples = examples
        self._knows_correct = knows_correct
        self._warn = warn
        self._has_warned = False

    def score(self, items: list[ToScore], state: TrainerState, metrics: StepMetrics) -> list[Score]:
        """All ranks call this together."""
        # A reward in TRL's form gets these as keyword arguments.
        training = {"trainer_state": state, "log_extra": metrics.add_column, "log_metric": metrics.add_own}
        used_before = self._scorer.usage()
        if any(term.batched and term.batched.needs_groups for term in self._scorer.terms):
            scores = self._score_whole_groups(items, training)
        else:
            scores = self._score_here(items, training)
        if self._scorer.reviewers:
            self._require_most_reviewed([row for row, _, _ in items], scores)
        self._account(scores, used_before, metrics)
        for score in scores:
            if self._knows_correct and not score.problem:
                metrics.add_own("full_match_rate", score.verdict.correct)
            if score.verdict.name_match is not None:
                metrics.add_own("name_match_rate", score.verdict.name_match)
        return scores

    def _score_here(self, items: list[ToScore], training: dict[str, Any]) -> list[Score]:
        examples = [self._examples[row] for row, _, _ in items]
        completions = [completion for _, completion, _ in items]
        training = training | {"completion_ids": [tokens for _, _, tokens in items]}
        return self._scorer.score_batch(Samples(completions, examples, True, training))

    def _score_whole_groups(self, items: list[ToScore], training: dict[str, Any]) -> list[Score]:
        """A group may lie on several ranks. The first that has a part of it scores all of it."""
        owners: dict[int, int] = {}
        mine: dict[tuple[int, int], ToScore] = {}
        for rank, theirs in enumerate(ranks.gather(items)):
            for place, item in enumerate(theirs):
                if owners.setdefault(item[0], rank) == ranks.rank():
                    mine[rank, place] = item
        scores = dict(zip(mine, self._score_here(list(mine.values()), training), strict=True))
        every = {key: score for theirs in ranks.gather(scores) for key, score in theirs.items()}
        return [every[ranks.rank(), place] for place in range(len(items))]

    def _require_most_reviewed(self, rows: list[int], scores: list[Score]) -> None:
        mine = {row: score.problem for row, score in zip(rows, scores, strict=True) if score.problem or score.review}
        self._scorer.require_most_reviewed({row: each for theirs in ranks.gather(mine) for row, each in theirs.items()})

    def _account(self, scores: list[Score], used_before: Counter[str], metrics: StepMetrics) -> None:
        used = {name: count - used_before[name] for name, count in self._scorer.usage().items()}
        everyone = ranks.gather(([score.problem for score in scores], used))
        problems = [problem for theirs, _ in everyone for problem in theirs]
        require_most_scored(problems)
        for name in used:
            metrics.add(f"usage/{name}", sum(theirs[name] for _, theirs in everyone))
        failures = list(filter(None, problems))
        if failures or any(term.slow and not term.ours for term in self._scorer.terms):
            metrics.add("unscored_rate", len(failures) / len(problems))
        if failures and not self._has_warned:
            self._has_warned = True
            self._warn(f"some completions are left out of their groups. {failures[0]}")
