"""Whether a reply in plain words gives the gold answer: a number, or a short text."""

import re
from fractions import Fraction

from grpo_recipes.core.example import Example
from grpo_recipes.core.verdict import Verdict
from grpo_recipes.rewards.extraction import normalised
from grpo_recipes.rewards.maths import NUMBER, as_number, is_text, marked_answers
from grpo_recipes.rewards.replies import after_thinking

_ANNOUNCED = re.compile(r"\banswer(?: is:?|:)[ *]++([^\n]++)", re.IGNORECASE)


def final_answer(completion: str, example: Example) -> Verdict | None:
    if not is_text(example.answer):
        return None
    if not (text := (after_thinking(completion) or "").strip()):
        return Verdict(False, mistake="no_final_answer")
    given = marked_answers(text) or _ANNOUNCED.findall(text) or [text]
    if len(set(given)) > 2:
        return Verdict(False, mistake="many_answers")
    if (wanted := as_number(str(example.answer))) is None:
        correct = normalised(given[-1].strip("*. ")) == normalised(str(example.answer))
    else:
        # A sentence may repeat the question's numbers. Any other number is a second guess.
        asked = {abs(n) for m in example.messages if m["role"] == "user" for n in _numbers(m["content"])}
        said = _numbers(given[-1])
        new = said if abs(wanted) in asked else {number for number in said if abs(number) not in asked}
        correct = new == {wanted}
    if correct and "<tool_response" in text:
        # A small model's first right answers are echoes of the tool's result, which no person would want as a reply.
        return Verdict(False, lenient=True, mistake="format", credit=0.3)
    return Verdict(correct, mistake=None if correct else "wrong_answer")


def _numbers(text: str) -> set[Fraction]:
    return {Fraction(number.replace(",", "")) for number in set(NUMBER.findall(text))}
