"""Answers to the held-out prompts, shared among the ranks and judged by the run's scorer."""

from collections.abc import Sequence

from grpo_recipes.core import ranks
from grpo_recipes.core.episode import Episode
from grpo_recipes.core.example import RenderedExample
from grpo_recipes.core.signals import raise_if_interrupted
from grpo_recipes.evaluation.answerer import Answerer
from grpo_recipes.rewards.scorer import Score, Scorer
from grpo_recipes.run.run import Run
from grpo_recipes.store.results import Answer


class Evaluator:
    def __init__(self, run: Run, scorer: Scorer) -> None:
        self._run, self.scorer = run, scorer
        splits = {name: run.folder.read_split(name) for name in ("test", "validation")}
        self.held_out = {name: rows for name, rows in splits.items() if rows}
        self.rows = [row for rows in self.held_out.values() for row in rows]
        # What is watched during training may guide a choice, so it is the test split only where there is no other.
        self.watched = splits["validation"] or splits["test"]

    def answer(self, answerer: Answerer, rows: Sequence[RenderedExample]) -> list[Answer]:
        answers: dict[int, Answer] = {}
        for batch in _my_batches(answerer.prompt_lengths(rows), self._run.eval.batch_size):
            raise_if_interrupted()
            chosen = [rows[index] for index in batch]
            texts = [completion.text for completion in answerer.complete(chosen)]
            answers.update(zip(batch, self._judge(texts, chosen), strict=True))
        for theirs in ranks.gather(answers.copy()):
            answers.update(theirs)
        return [answers[index] for index in range(len(rows))]

    def judge_again(self, answers: Sequence[Answer]) -> list[Answer]:
        """Another run's answers to the same rows, under this run's rewards."""
        texts = [Episode.restore(a["completion"], a["episode"]) if "episode" in a else a["completion"] for a in answers]
        return self._judge(texts, self.rows)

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
    )
    if isinstance(completion, Episode):
        answer["episode"] = completion.details()
    return answer


def _my_batches(lengths: Sequence[int], batch_size: int) -> list[list[int]]:
    """Similar lengths go together. Rows are repeated until every rank has as many, since ZeRO-3 needs them in step."""
    order = sorted(range(len(lengths)), key=lengths.__getitem__)
    order += order[-1:] * (-len(order) % ranks.world_size())
    mine = order[ranks.rank() :: ranks.world_size()]
    return [mine[start : start + batch_size] for start in range(0, len(mine), batch_size)]
