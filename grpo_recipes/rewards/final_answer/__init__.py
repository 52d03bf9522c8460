"""Whether a reply gives the gold answer, which is a number, a formula or a short text. Prose is never parsed."""

from grpo_recipes.chat.replies import after_thinking, request_of
from grpo_recipes.core.example import Example
from grpo_recipes.core.verdict import Verdict
from grpo_recipes.rewards.bounded.pool import LimitExceeded
from grpo_recipes.rewards.final_answer.equivalence import LONGEST_ANSWER, Gold
from grpo_recipes.rewards.final_answer.marks import Marked, marked_answers, offers_several
from grpo_recipes.rewards.final_answer.notation import read_value, tidied

SECONDS = 5
_ECHO_CREDIT = 0.3


def final_answer(completion: str, example: Example, marked: bool = True) -> Verdict | None:
    """`marked` follows `reward.marked_answers`. A prompt that never asked for a mark is judged by the lenient rule."""
    if not is_text(example.answer):
        return None
    # An expression is no answer here, or copying the question's would spare the model its calculator.
    verdict = judge_answer(completion, example, SECONDS, computes=False)
    if not (verdict.correct or verdict.lenient):
        return verdict
    if "<tool_response" in (after_thinking(completion) or ""):
        # No person would want an echo of the tool's result as a reply. With credit for it, a small model learns
        # the echo and never tries the mark.
        return Verdict(False, lenient=True, mistake="format", credit=0 if marked else _ECHO_CREDIT)
    return verdict if marked else Verdict(True)


def is_text(answer: object) -> bool:
    return type(answer) in (str, int, float)


def judge_answer(completion: str, example: Example, seconds: float, computes: bool) -> Verdict:
    """With `computes`, a marked expression such as 6 * 7 equals the number that it comes to."""
    text = (after_thinking(completion) or "").strip()
    gold = Gold(str(example.answer), request_of(example), seconds)
    marks = marked_answers(text)
    try:
        return _judge_marked(text, marks, gold, computes) if marks else _judge_unmarked(text, gold)
    except LimitExceeded:
        return Verdict(False, mistake="out_of_time_or_memory")


def _judge_marked(text: str, marks: list[Marked], gold: Gold, computes: bool) -> Verdict:
    answer = marks[-1].text
    if _is_too_long(answer, gold) or gold.is_listed_in(answer) or offers_several(text, _different(marks)):
        return Verdict(False, mistake="many_answers")
    if gold.equals(answer, computes):
        return Verdict(True)
    is_sentence = answer[0].isalpha() and gold.ends(answer)
    return Verdict(False, lenient=is_sentence, mistake="wrong_answer")


def _judge_unmarked(text: str, gold: Gold) -> Verdict:
    if text and not _is_too_long(text, gold) and gold.equals(text, computes=False):
        return Verdict(True)
    if gold.ends(text):
        return Verdict(False, lenient=True, mistake="format")
    return Verdict(False, mistake="no_final_answer")


def _is_too_long(answer: str, gold: Gold) -> bool:
    return len(answer) > max(LONGEST_ANSWER, 2 * len(gold.text))


def _different(marks: list[Marked]) -> list[Marked]:
    """The last mark of each different answer. 12 and 12.0 are one."""
    last: dict[object, Marked] = {}
    for mark in marks:
        text = tidied(mark.text[:LONGEST_ANSWER])
        number = read_value(text).number
        last[text if number is None else number] = mark
    return sorted(last.values(), key=lambda mark: mark.start)
