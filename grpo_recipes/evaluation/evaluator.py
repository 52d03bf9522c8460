"""Answers to the held-out prompts, shared among the ranks and judged by the run's scorer."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Protocol, TypeVar

from grpo_recipes.core.episode import Episode
from grpo_recipes.core.example import RenderedExample
from grpo_recipes.rewards.scorer import Score, Scorer
from grpo_recipes.run.reward_terms import measures_reward
from grpo_recipes.run.run import Run
from grpo_recipes.store.folder import HELD_OUT
from grpo_recipes.store.results import Answer
from grpo_recipes.system import ranks
from grpo_recipes.system.signals import raise_if_interrupted, require_most_scored

T = TypeVar("T")


@dataclass(frozen=True)
class Completion:
    """With live tools, `text` is an `Episode`."""

    text: str
    was_cut: bool


class Answerer(Protocol):
    """All that evaluation needs of a model, wherever that runs."""

    def prompt_lengths(self, rows: Sequence[RenderedExample]) -> list[int]:
        """Rows of similar length are answered together."""

    def complete(self, rows: Sequence[RenderedExample]) -> list[Completion]:
        """Greedily."""

    def sample(self, rows: Sequence[RenderedExample]) -> list[Completion]:
        """As training samples, but without moving its random numbers on."""


class Evaluator:
    def __init__(self, run: Run, scorer: Scorer) -> None:
        self.run = run
        self.scorer = scorer
        splits = {name: run.folder.read_split(name) for name in HELD_OUT}
        if not splits["test"]:
            del splits["earlier"]  # eval.size=0 skips evaluation, and these rows wait for the next run.
        self.held_out = {name: rows for name, rows in splits.items() if rows}
        self.rows = [row for rows in self.held_out.values() for row in rows]
        self.by_reward = measures_reward(run.reward, [row.example for row in self.rows])
        for term in scorer.terms:
            if term.batched:
                term.batched.load()
        # What is watched during training may guide a choice, so it is the test split only where there is no other.
        self.watched = splits["validation"] or splits["test"]

    def answer(
        self, answerer: Answerer, rows: Sequence[RenderedExample], samples: int = 0, watched: Sequence[Answer] = ()
    ) -> list[Answer]:
        """A row that is in two splits, such as an earlier run's test row that is drawn again, is answered once.

        `watched` are the answers that the same weights have already given to the watched rows.
        """
        keys = list(map(repr, rows))
        distinct = dict(zip(keys, rows, strict=True))
        given = {repr(row): one for row, one in zip(self.watched, watched, strict=False) if "unscored" not in one}
        known = {place: given[key].copy() for place, key in enumerate(distinct) if key in given}
        answers = dict(zip(distinct, self._answer_each(answerer, list(distinct.values()), samples, known), strict=True))
        return [answers[key] for key in keys]

    def _answer_each(
        self, answerer: Answerer, rows: Sequence[RenderedExample], samples: int, known: dict[int, Answer]
    ) -> list[Answer]:
        lengths = dict(enumerate(answerer.prompt_lengths(rows)))
        batch_size = self.run.eval.batch_size
        mine: dict[int, Answer] = {}
        for batch in _my_batches({row: length for row, length in lengths.items() if row not in known}, batch_size):
            mine.update(zip(batch, self._judged(answerer.complete, [rows[index] for index in batch]), strict=True))
        answers = known | _of_all_ranks(mine)
        if samples:
            sampled: dict[int, list[bool | None]] = {}
            for batch in _my_batches(lengths, max(batch_size // samples, 1)):
                judged = self._judged(answerer.sample, [rows[index] for index in batch for _ in range(samples)])
                for place, index in enumerate(batch):
                    own = judged[place * samples : (place + 1) * samples]
                    sampled[index] = [None if "unscored" in one else one["correct"] for one in own]
            for index, verdicts in _of_all_ranks(sampled).items():
                answers[index]["sampled"] = verdicts
        require_most_scored([answer.get("unscored") for answer in answers.values()])
        reviewed = {row: one.get("unscored") for row, one in answers.items() if "unscored" in one or "words" in one}
        self.scorer.require_most_reviewed(reviewed)
        return [answers[index] for index in range(len(rows))]

    def judge_again(self, answers: Sequence[Answer]) -> list[Answer]:
        """Another run's answers to the same rows or to the first of them, under this run's rewards."""
        texts = [Episode.restore(a["completion"], a["episode"]) if "episode" in a else a["completion"] for a in answers]
        judged = ranks.broadcast(self._judge(texts, self.rows[: len(texts)]) if ranks.rank() == 0 else [])
        require_most_scored([answer.get("unscored") for answer in judged])
        return judged

    def _judged(
        self, complete: Callable[[Sequence[RenderedExample]], list[Completion]], rows: Sequence[RenderedExample]
    ) -> list[Answer]:
        raise_if_interrupted()
        return self._judge([completion.text for completion in complete(rows)], rows)

    def _judge(self, completions: Sequence[str], rows: Sequence[RenderedExample]) -> list[Answer]:
        scores = self.scorer.score_all(completions, [row.example for row in rows])
        return [_answer(completion, score) for completion, score in zip(completions, scores, strict=True)]


def _answer(completion: str, score: Score) -> Answer:
    verdict = score.verdict
    answer = Answer(
        completion=str(completion),
        correct=bool(verdict.correct),
        lenient=bool(verdict.correct or verdict.lenient),
        mistake=verdict.mistake,
        reward=score.total,
        rewards=score.terms,
    )
    if verdict.harmful is not None:
        answer["harmful"] = verdict.harmful
    if score.problem:
        answer["unscored"] = score.problem
    if score.review:
        answer["words"] = {"correct": score.review.correct, "reason": score.review.reason}
    if isinstance(completion, Episode):
        answer["episode"] = completion.details()
    return answer


def _of_all_ranks(mine: dict[int, T]) -> dict[int, T]:
    return {row: value for theirs in ranks.gather(mine) for row, value in theirs.items()}


def _my_batches(lengths: dict[int, int], batch_size: int) -> list[list[int]]:
    """Similar lengths go together. Rows are repeated until every rank has as many, since ZeRO-3 needs them in step."""
    order = sorted(lengths, key=lengths.__getitem__)
    order += order[-1:] * (-len(order) % ranks.world_size())
    mine = order[ranks.rank() :: ranks.world_size()]
    return [mine[start : start + batch_size] for start in range(0, len(mine), batch_size)]
