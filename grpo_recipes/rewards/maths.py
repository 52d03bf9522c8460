"""`reward=math`: the final answer, in `\\boxed{}` or after `####`, must be equivalent to the gold one."""

import re
from dataclasses import dataclass
from fractions import Fraction

from pydantic import PositiveFloat

from grpo_recipes.core.example import Example
from grpo_recipes.core.verdict import Verdict
from grpo_recipes.rewards.bounded.pool import LimitExceeded, call
from grpo_recipes.rewards.replies import after_thinking

NUMBER = re.compile(r"-?(?:\d{1,3}(?:,\d{3}){1,30}(?!\d)|\d{1,100})(?:\.\d{1,100})?")
_LONGEST_ANSWER = 500
# A model may correct itself once. More than that is a list of guesses.
_MOST_ANSWERS = 2
_BOX = re.compile(r"\\(?:boxed|fbox) ?\{|[{}]")
_HASHES = re.compile(r"####(?!#)[ \t]*+\n?([^\n]*+)")
_QUANTITY = re.compile(rf"({NUMBER.pattern})(?: (?!hundred|thousand|[mb]illion|sqrt|squared|cubed)[A-Za-z]{{3,}})*")
_SEVERAL = re.compile(r"\d(?:[\s,;]|\\[ ,;]|\\q?quad|\\text\{|\}|\bor\b|\band\b)+-?\d")


@dataclass(frozen=True)
class Math:
    seconds: PositiveFloat = 5

    def __call__(self, completion: str, example: Example) -> Verdict | None:
        if not is_text(example.answer):
            return None
        if not (marked := marked_answers(after_thinking(completion) or "")):
            return Verdict(False, mistake="no_final_answer")
        gold, answer = str(example.answer), marked[-1]
        wanted, given = as_number(gold), as_number(answer)
        lists = wanted is not None and given is None and _SEVERAL.search(answer[:_LONGEST_ANSWER].replace("}{", "/"))
        if lists or len(set(marked)) > _MOST_ANSWERS or len(answer) > max(_LONGEST_ANSWER, 2 * len(gold)):
            return Verdict(False, mistake="many_answers")
        try:
            if wanted is not None and given is not None:
                correct = wanted == given
            else:
                sides = (text if number is None else str(number) for text, number in ((gold, wanted), (answer, given)))
                correct = gold == answer or call("maths", "equivalent", *sides, seconds=self.seconds)
        except LimitExceeded:
            return Verdict(False, mistake="out_of_time_or_memory")
        return Verdict(True) if correct else Verdict(False, mistake="wrong_answer", credit=0.1)

    def write_answer(self, example: Example) -> str | None:
        return f"\\boxed{{{example.answer}}}" if is_text(example.answer) else None


def is_text(answer: object) -> bool:
    return type(answer) in (str, int, float)


def marked_answers(text: str) -> list[str]:
    """What the boxes hold. Without a box, what follows `####`, which may also open a heading."""
    boxes, depth, start = [], 0, 0
    for token in _BOX.finditer(text):
        if not depth and len(token[0]) > 1:
            depth, start = 1, token.end()
        elif depth:
            depth += -1 if token[0] == "}" else 1
            boxes += [] if depth else [text[start : token.start()]]
    found = [answer.strip() for answer in boxes or _HASHES.findall(text) if answer.strip()]
    return found if boxes else [answer for answer in found[:-1] if not answer[0].isalpha()] + found[-1:]


def as_number(text: str) -> Fraction | None:
    """A plain number, which may have separators, a currency sign, a unit in words or a full stop."""
    bare = re.sub(r"\\?\$|[€£]|\\!", "", text[:_LONGEST_ANSWER].replace("{,}", ",").replace("−", "-"))
    found = _QUANTITY.fullmatch(bare.rstrip("*. ").lstrip("* "))
    return Fraction(found[1].replace(",", "")) if found else None
