"""Tries the rewards on this data's own answers, and measures those answers against the completion limit."""

import math
import random
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from grpo_recipes.chat.prompts import encode_prompts
from grpo_recipes.core.conversation import good_calls, is_conversation
from grpo_recipes.core.errors import refuse
from grpo_recipes.core.example import Example, RenderedExample
from grpo_recipes.core.finding import Finding, warning
from grpo_recipes.data.families import families
from grpo_recipes.evaluation.statistics import detectable_gain
from grpo_recipes.launch.checks.mean_reward import check_mean_reward, tried
from grpo_recipes.launch.checks.replies import check_reply_judge
from grpo_recipes.rewards.scorer import Score, Scorer
from grpo_recipes.rewards.shortcuts import as_episode, best_constant, gold_completion, score_texts, shortcuts, untouched
from grpo_recipes.rewards.tool_call.expected import is_calls
from grpo_recipes.run.reward_terms import measures_reward, missing_columns
from grpo_recipes.run.run import Run

# Rows, each with the score of one completion.
Scored = list[tuple[Example, Score]]

_SCORED_ROWS = 100
_MEASURED_ROWS = 2000
_COSTED_ROWS = 10
# Each needs an environment, which may be a process of its own.
PLAYED_ROWS = 10
_TOLERATED_SHARE = 0.1
_COMMON_SHARE = 0.5
_NEARLY_ALL = 0.9
_SMALL_TEST_SET = 50
NO_TEST_ROWS = "eval.size=0 leaves nothing to evaluate. Set it to 1 or more."
_NO_SENTENCE = ("an empty completion", "junk")
# Another shortcut can be a right answer, for example in a task of copying.
_NEVER_RIGHT = (*_NO_SENTENCE, "another row's answer")


def check_rewards(run: Run, examples: Sequence[Example]) -> Iterator[Finding]:
    """A reward that raises, or returns anything but a finite number or None, raises InputError."""
    refuse(missing_columns(run.reward, examples))
    scorer = run.build_scorer()
    yield from check_reply_judge(run, scorer, examples)
    scorer = replace(scorer, terms=[term for term in scorer.terms if not term.reviews])
    by_reward = measures_reward(run.reward, examples)
    # Where the logged agent called nothing, any sentence is right. The verdict says how much that is worth.
    examples = [row for row in examples if not is_conversation(row.answer) or good_calls(row.answer)] or examples
    rows = _sample(examples, PLAYED_ROWS if scorer.replayer else _SCORED_ROWS)
    if by_reward or any(term.batched and term.batched.is_model for term in scorer.terms):
        yield from check_mean_reward(run, scorer, rows, by_reward)
    scorer = scorer.without_models()
    if by_reward or not scorer.terms:
        return

    def scored(pairs: Iterable[tuple[Example, str | None]]) -> Scored:
        known = [(row, text) for row, text in pairs if text is not None]
        scores = tried(run, scorer, [text for _, text in known], [row for row, _ in known])
        return [(row, score) for (row, _), score in zip(known, scores, strict=True)]

    unscored = [row.id for row, score in scored((row, "") for row in rows) if score.total is None]
    if unscored:
        yield Finding(
            f"No reward applies to {len(unscored)} of {len(rows)} rows that were tried, such as the example "
            f"{unscored[0]}: every term returned None. Choose a reward that fits this dataset, or several with "
            "reward=[A,B].",
            refuses=len(unscored) > _TOLERATED_SHARE * len(rows),
            topic="rewards",
        )
        rows = [row for row in rows if row.id not in unscored]
        if not rows:
            return
    golds = [gold_completion(scorer, row, run.reward.call_syntax) for row in rows]
    gold = scored(zip(rows, golds, strict=True))
    swapped = zip(rows, rows[1:] + rows[:1], golds[1:] + golds[:1], strict=True)
    wrong = {name: scored(zip(rows, texts, strict=True)) for name, texts in shortcuts(rows, golds).items()}
    wrong["another row's answer"] = scored((row, text) for row, other, text in swapped if _differ(row, other))
    # A text answer may need a wrapping that only the person's reward knows.
    certain = all(is_calls(row.answer) or scorer.written_answer(row) for row, _ in gold)
    yield from _check_verdicts(run, gold, wrong, certain)
    constant = best_constant(scorer, rows, run.reward.call_syntax, bool(run.tools.use))
    if len(rows) > 1 and constant["accuracy"] > _COMMON_SHARE:
        yield warning(
            f"The reply {constant['completion']!r:.80} is correct for {constant['correct']} of {len(rows)} rows that "
            "were tried, so a model can score well without reading the request. Add rows with other answers."
        )
    if run.tools.use:
        yield from _check_costs(scorer, [(row, text) for row, text in zip(rows, golds, strict=True) if text])
    yield from _check_signal(run, gold, [pair for scores in wrong.values() for pair in scores], certain)


def _check_verdicts(run: Run, gold: Scored, wrong: dict[str, Scored], certain: bool) -> Iterator[Finding]:
    """`wrong` has each kind of wrong answer by its name."""
    judged = "reward.judge" if run.reward.judge else "The reward, which must give 1 or more without a reward.judge,"
    failed = [row.id for row, score in gold if not score.verdict.correct]
    if failed:
        yield Finding(
            f"{judged} takes {len(failed)} of {len(gold)} gold answers as wrong, such as that of the example "
            f"{failed[0]}. Check that the reward fits the data; the verb `score` shows its verdicts.",
            refuses=certain and len(failed) > _TOLERATED_SHARE * len(gold),
            topic="rewards",
        )
    for name, scores in wrong.items():
        # Where no call is right, any sentence is: the best constant reply shows how much that is worth.
        passed = [
            row.id for row, score in scores if score.verdict.correct and (row.answer != [] or name in _NO_SENTENCE)
        ]
        paid = _paid_as_gold(gold, scores)
        if len(passed) > (0 if name in _NEVER_RIGHT else _TOLERATED_SHARE * len(scores)):
            yield Finding(
                f"{judged} takes {name} as correct for {len(passed)} of {len(scores)} rows, such as {passed[0]}, so "
                "accuracy would mean little. Make it stricter.",
                refuses=name in _NEVER_RIGHT and len(passed) > len(scores) / 2,
                topic="rewards",
            )
        elif paid:
            yield warning(
                f"The total reward is as high for {name} as for the gold answer in {len(paid)} of {len(scores)} rows, "
                f"such as {paid[0]}, so training may settle on that. Check the terms and their weights."
            )


def check_tests(run: Run, examples: Sequence[Example]) -> list[Finding]:
    """It runs a program for each row, so a plan does it once for a dataset, and not for the rows that a run stored."""
    scorer = run.build_scorer().without_models()
    written = [(row, scorer.written_wrong_answer(row)) for row in _sample(examples, _MEASURED_ROWS)]
    wrong = [(row, text) for row, text in written if text]
    scores = score_texts(scorer, [text for _, text in wrong], [row for row, _ in wrong], bool(run.tools.use))
    passed = [row.id for (row, _), score in zip(wrong, scores, strict=True) if score.verdict.correct]
    text = (
        f"A solution that does nothing passes the tests of {len(passed)} of {len(wrong)} rows, such as "
        f"{', '.join(passed[:3])}. Add tests to those rows, or leave them out."
    )
    return [Finding(text, refuses=len(passed) > _TOLERATED_SHARE * len(wrong), topic="rewards")] if passed else []


def _paid_as_gold(gold: Scored, others: Scored) -> list[str]:
    """The rows where a wrong answer earns as much as a correct one, if that is more than a few."""
    best = {id(row): score.total or 0 for row, score in gold if score.verdict.correct}
    wrong = [(row, score) for row, score in others if id(row) in best and not score.verdict.correct]
    paid = [row.id for row, score in wrong if (score.total or 0) >= best[id(row)]]
    return paid if len(paid) > _TOLERATED_SHARE * len(others) else []


def _check_costs(scorer: Scorer, golds: list[tuple[Example, str]]) -> Iterator[Finding]:
    for row, text in golds[:_COSTED_ROWS]:
        (outcome,) = untouched(scorer, [row])
        dear, free = scorer.score_all([as_episode(text, outcome, cost=10**12), as_episode("", outcome)], [row, row])
        if dear.verdict.correct and (dear.total or 0) <= (free.total or 0):
            yield Finding(
                f"reward.terms: a right answer at the highest costs earns {dear.total:.2g}, and giving up at once "
                f"{free.total or 0:.2g}, so the model could learn to give up. Make the costs' weights smaller."
            )
            return


def _differ(row: Example, other: Example) -> bool:
    """Whether one row's answer should be wrong for the other. Rows with one schema accept the same answers."""
    first, second = ({**a, "example": None} if isinstance(a, dict) else a for a in (row.answer, other.answer))
    return bool(first != second)


def _check_signal(run: Run, gold: Scored, wrong: Scored, certain: bool) -> Iterator[Finding]:
    scores = [score for _, score in (*gold, *wrong)]
    idle = [name for name in (scores[0].terms if scores else ()) if all(score.terms[name] is None for score in scores)]
    if idle:
        example = (gold or wrong)[0][0].id
        yield warning(
            f"reward.terms.{', '.join(idle)} returned None for every row that was tried, and so is off for the "
            f"dataset that has the example {example}."
        )
    best = {id(row): score.total for row, score in gold if score.total is not None}
    beaten = [best[id(row)] > score.total for row, score in wrong if id(row) in best and score.total is not None]
    if beaten and not any(beaten):
        yield Finding(
            "The total reward is never higher for a gold answer than for a wrong one, so training would not move "
            "towards the answers. Check the terms and the signs of their weights.",
            refuses=certain,
            topic="rewards",
        )


def gold_lengths(run: Run, splits: Mapping[str, Sequence[RenderedExample]], tokenizer: Any) -> list[int]:
    """Sorted, and with the stop token. With SFT alone, the model writes no answer for a training row."""
    scorer = run.build_scorer()
    only_sft = list(run.method.stages) == ["sft"]
    examples = [row.example for name, rows in splits.items() if not (only_sft and name == "train") for row in rows]
    golds = [gold_completion(scorer, row, run.reward.call_syntax) for row in _sample(examples, _MEASURED_ROWS)]
    texts = [text for text in golds if text]
    return sorted(len(tokens) + 1 for tokens in encode_prompts(tokenizer, texts)) if texts else []


def check_gold_lengths(run: Run, lengths: Sequence[int]) -> Iterator[Finding]:
    cut = sum(length > run.max_completion_tokens for length in lengths)
    if cut:
        yield Finding(
            f"{cut} of {len(lengths)} gold answers do not fit in trainer.max_completion_length="
            f"{run.max_completion_tokens}, so those rows cannot be solved. The longest needs {lengths[-1]}.",
            refuses=cut >= _NEARLY_ALL * len(lengths),
            topic="rewards",
        )


def check_test_size(rows: Sequence[RenderedExample]) -> Iterator[Finding]:
    units = families([row.example for row in rows])
    count = len(set(units))
    if 0 < count < _SMALL_TEST_SET:
        what = f"{len(rows)} test rows" + (f" of {count} conversations" if count < len(rows) else "")
        gain = detectable_gain(units)
        shown = f"a gain below {100 * gain:.0f} points" if gain < 1 else "any gain"
        enough = math.ceil(_SMALL_TEST_SET * len(rows) / count)
        yield warning(f"{what} are too few to show {shown} reliably. Raise eval.size to {enough} or more.")


def _sample(examples: Sequence[Example], count: int) -> list[Example]:
    return random.Random(0).sample(list(examples), min(count, len(examples)))
