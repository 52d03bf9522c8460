"""Tries the rewards on this data's own answers, and measures those answers against the completion limit."""

import random
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from grpo_recipes.core.episode import Episode, ToolUse
from grpo_recipes.core.example import Example
from grpo_recipes.core.finding import Finding, warning
from grpo_recipes.core.messages import Message
from grpo_recipes.data.prompts import encode_prompts
from grpo_recipes.rewards.expected import is_calls
from grpo_recipes.rewards.scorer import Score, Scorer
from grpo_recipes.rewards.syntaxes import write_calls
from grpo_recipes.run.run import Run

_SCORED_ROWS, _MEASURED_ROWS, _COSTED_ROWS = 100, 2000, 10
_TOLERATED_SHARE, _NEARLY_ALL = 0.1, 0.9
_SMALL_TEST_SET = 50
# With this many rows fixed and none broken, McNemar's exact p first falls below 0.05.
_LEAST_FIXED = 6
_JUNK = "qwerty }{ lorem <ipsum"


def gold_completion(run: Run, scorer: Scorer, example: Example) -> str | None:
    """The answer as a model would write it, where that can be known."""
    if is_calls(example.answer):
        calls = example.answer if isinstance(example.answer, list) else [example.answer]
        return write_calls(calls, run.reward.call_syntax) if calls else "None of my tools fits this request."
    return scorer.written_answer(example) or (example.answer if isinstance(example.answer, str) else None)


def check_rewards(run: Run, examples: Sequence[Example]) -> Iterator[Finding]:
    """A reward that raises, or returns anything but a finite number or None, raises InputError."""
    rows, scorer = _sample(examples, _SCORED_ROWS), run.build_scorer()

    def scored(pairs: Iterable[tuple[Example, str | None]]) -> list[tuple[Example, Score]]:
        known = [(row, text) for row, text in pairs if text is not None]
        texts = [_episode(text) if run.tools.use else text for _, text in known]
        scores = scorer.score_all(texts, [row for row, _ in known])
        return [(row, score) for (row, _), score in zip(known, scores, strict=True)]

    if unscored := [row.id for row, score in scored((row, "") for row in rows) if score.total is None]:
        yield Finding(
            f"No reward applies to {len(unscored)} of {len(rows)} rows that were tried, such as the example "
            f"{unscored[0]}: every term returned None. Choose a reward that fits this dataset, or several with "
            "reward=[A,B].",
            refuses=len(unscored) > _TOLERATED_SHARE * len(rows),
            topic="rewards",
        )
        if not (rows := [row for row in rows if row.id not in unscored]):
            return
    golds = [gold_completion(run, scorer, row) for row in rows]
    gold = scored(zip(rows, golds, strict=True))
    # Where no call is right, any text without one is right.
    calling = [row for row in rows if row.answer != []]
    swapped = zip(rows, rows[1:] + rows[:1], golds[1:] + golds[:1], strict=True)
    wrong = {
        "an empty completion": scored((row, "") for row in calling),
        "junk": scored((row, _JUNK) for row in calling),
        "another row's answer": scored((row, text) for row, other, text in swapped if _differ(row, other)),
    }
    # A text answer may need a wrapping that only the person's reward knows.
    certain = all(is_calls(row.answer) or scorer.written_answer(row) for row, _ in gold)
    judged = "reward.judge" if run.reward.judge else "The reward, which must give 1 or more without a reward.judge,"
    if failed := [row.id for row, score in gold if not score.verdict.correct]:
        yield Finding(
            f"{judged} takes {len(failed)} of {len(gold)} gold answers as wrong, such as that of the example "
            f"{failed[0]}. Check that the reward fits the data; the verb `score` shows its verdicts.",
            refuses=certain and len(failed) > _TOLERATED_SHARE * len(gold),
            topic="rewards",
        )
    for name, scores in wrong.items():
        if passed := [row.id for row, score in scores if score.verdict.correct]:
            yield Finding(
                f"{judged} takes {name} as correct for {len(passed)} of {len(scores)} rows, such as {passed[0]}, so "
                "accuracy would mean little. Make it stricter.",
                refuses=len(passed) > len(scores) / 2,
                topic="rewards",
            )
    if run.tools.use:
        yield from _check_costs(scorer, [(row, text) for row, text in zip(rows, golds, strict=True) if text])
    yield from _check_signal(run, gold, [pair for scores in wrong.values() for pair in scores], certain)


def _check_costs(scorer: Scorer, golds: list[tuple[Example, str]]) -> Iterator[Finding]:
    for row, text in golds[:_COSTED_ROWS]:
        dear, free = scorer.score(_episode(text, cost=10**12), row), scorer.score(_episode(""), row)
        if dear.verdict.correct and (dear.total or 0) <= (free.total or 0):
            yield Finding(
                f"reward.terms: a right answer at the highest costs earns {dear.total:.2g}, and giving up at once "
                f"{free.total or 0:.2g}, so the model could learn to give up. Make the costs' weights smaller."
            )
            return


def _episode(answer: str, cost: int = 0) -> Episode:
    """A direct answer, or with a cost, one that follows a call."""
    call = write_calls([{"name": "tool", "arguments": {}}], "tagged")
    earlier: list[Message] = [{"role": "assistant", "content": call}, {"role": "tool", "content": answer}] * bool(cost)
    calls = [ToolUse("tool", False, cost, cost)] if cost else []
    return Episode(answer, [*earlier, {"role": "assistant", "content": answer}], calls, cost, cost, cost)


def _differ(row: Example, other: Example) -> bool:
    """Whether one row's answer should be wrong for the other. Rows with one schema accept the same answers."""
    first, second = ({**a, "example": None} if isinstance(a, dict) else a for a in (row.answer, other.answer))
    return bool(first != second)


def _check_signal(
    run: Run, gold: list[tuple[Example, Score]], wrong: list[tuple[Example, Score]], certain: bool
) -> Iterator[Finding]:
    scores = [score for _, score in (*gold, *wrong)]
    idle = [name for name in run.reward.terms if scores and all(score.terms[name] is None for score in scores)]
    if idle:
        yield warning(f"reward.terms.{', '.join(idle)} returned None for every row that was tried, and so is off.")
    best = {id(row): score.total for row, score in gold if score.total is not None}
    beaten = [best[id(row)] > score.total for row, score in wrong if id(row) in best and score.total is not None]
    if beaten and not any(beaten):
        yield Finding(
            "The total reward is never higher for a gold answer than for a wrong one, so training would not move "
            "towards the answers. Check the terms and the signs of their weights.",
            refuses=certain,
            topic="rewards",
        )


def gold_lengths(run: Run, examples: Sequence[Example], tokenizer: Any) -> list[int]:
    """Sorted, and with the stop token."""
    scorer = run.build_scorer()
    texts = [text for row in _sample(examples, _MEASURED_ROWS) if (text := gold_completion(run, scorer, row))]
    return sorted(len(tokens) + 1 for tokens in encode_prompts(tokenizer, texts)) if texts else []


def check_gold_lengths(run: Run, lengths: Sequence[int]) -> Iterator[Finding]:
    if cut := sum(length > run.max_completion_tokens for length in lengths):
        yield Finding(
            f"{cut} of {len(lengths)} gold answers do not fit in trainer.max_completion_length="
            f"{run.max_completion_tokens}, so those rows cannot be solved. The longest needs {lengths[-1]}.",
            refuses=cut >= _NEARLY_ALL * len(lengths),
            topic="rewards",
        )


def check_test_size(rows: int) -> Iterator[Finding]:
    if 0 < rows < _SMALL_TEST_SET:
        shown = f"a gain below {100 * _LEAST_FIXED / rows:.0f} points" if rows >= _LEAST_FIXED else "any gain"
        yield warning(f"{rows} test rows are too few to show {shown}. Raise eval.size to {_SMALL_TEST_SET} or more.")


def _sample(examples: Sequence[Example], count: int) -> list[Example]:
    return random.Random(0).sample(list(examples), min(count, len(examples)))
