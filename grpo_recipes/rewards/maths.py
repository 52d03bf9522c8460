"""`reward=math`: the final answer, in `\\boxed{}` or after `####`, must be equivalent to the gold one."""

import itertools
import re
from dataclasses import dataclass

from pydantic import PositiveFloat

from grpo_recipes.core.example import Example
from grpo_recipes.core.verdict import Verdict
from grpo_recipes.rewards.bounded.pool import LimitExceeded, call
from grpo_recipes.rewards.hedges import HEDGE, offers_both
from grpo_recipes.rewards.quantities import (
    NUMBER,
    SCALES,
    Quantity,
    same_quantity,
    same_unit,
    scale_and_unit,
    tidied,
    value_of,
)
from grpo_recipes.rewards.replies import after_thinking, request_of

_LONGEST_ANSWER = 500
# A model may correct itself once. More than that is a list of guesses.
_MOST_ANSWERS = 2
_BOX = re.compile(r"\\(?:boxed|fbox) ?\{|[{}]")
_HASHES = re.compile(r"####(?!#)[ \t]*+\n?([^\n]*+)")
_SEVERAL = re.compile(r"\d(?:[\s,;()]|\bor\b|\band\b)+-?\d")
# What may follow a value as its unit. A lone letter is a variable, unless it is a usual unit.
_WORD = r"[^\W\d_]{2,}+\.?|[ap]\.m\.?|[mgshlLkKNJVWCF]\b"
_UNIT = re.compile(
    rf"(?:(?<=[\d}})])|(?<=\\pi))(?: ?[%°][CF]?|[ /](?:{_WORD})(?: ?\^\{{?[23]\}}?)?|(?<=\d)k\b|[kcm][mgl]\b)++$"
)
_CLOCK = re.compile(r"\d{1,2}:[0-5]\d(?::[0-5]\d)?")
_WORDS = re.compile(r"(?![xyz]{2,3}$|[ab]{2}$|[mn]{2}$)[^\W\d_]{2}(?:[^\W\d_]|[ ,'-])*")
_DENIED = re.compile(r"(?:\bnot|n't|\\neq?|≠)(?: be| equal to)?[ $*]{0,4}$", re.IGNORECASE)
_ALTERED = re.compile(rf"[ $*\\)]{{0,4}}(?:{'|'.join(SCALES)}|or (?:more|less|fewer|so))\b", re.IGNORECASE)
_RIVAL = re.compile(
    r"\b(?P<before>\d[\d.]*),? or [$*]{0,2}\0|"
    r"\0[ $*,(]{0,4}or (?:maybe |perhaps |possibly )?(?P<after>-?\d+(?:\.\d+)?)(?=[.)]*\s*$|[.)]+\s)"
)


@dataclass(frozen=True)
class Marked:
    """An answer, and where its mark begins and ends in the reply."""

    text: str
    start: int
    end: int


@dataclass(frozen=True)
class Math:
    seconds: PositiveFloat = 5

    def __call__(self, completion: str, example: Example) -> Verdict | None:
        if not is_text(example.answer):
            return None
        if not (marked := marked_answers(text := after_thinking(completion) or "")):
            return Verdict(False, mistake="no_final_answer")
        gold, answer = str(example.answer), marked[-1].text
        if len(answer) > max(_LONGEST_ANSWER, 2 * len(gold)) or is_hedged(text, marked) or _lists(gold, answer):
            return Verdict(False, mistake="many_answers")
        try:
            correct = gold == answer or self._equivalent(gold, answer, request_of(example))
        except LimitExceeded:
            return Verdict(False, mistake="out_of_time_or_memory")
        return Verdict(True) if correct else Verdict(False, mistake="wrong_answer", credit=0.1)

    def write_answer(self, example: Example) -> str | None:
        return f"\\boxed{{{example.answer}}}" if is_text(example.answer) else None

    def _equivalent(self, gold: str, answer: str, question: str) -> bool:
        """math-verify drops words and misreads some notations, so it gets only what nothing simpler decides."""
        wanted, given = as_quantity(gold), as_quantity(answer)
        if wanted and given:
            return same_quantity(wanted, given, question)
        (expected, expected_words), (found, words) = _value_and_words(gold), _value_and_words(answer)
        if _WORDS.fullmatch(expected):
            return re.sub(r"[\s,]", "", expected).casefold() == re.sub(r"[\s,]", "", found + words).casefold()
        units = scale_and_unit(expected_words), scale_and_unit(words)
        if not (units[0] and units[1] and same_unit(units[0][1], units[1][1])):
            return bool(expected + expected_words == found + words)
        if _CLOCK.fullmatch(expected) or _CLOCK.fullmatch(found):
            return expected.removeprefix("0") == found.removeprefix("0")
        if wanted and re.search(r"[^\W\d]", re.sub(r"\\[a-zA-Z]+", "", found.rpartition("=")[2])):
            return False
        if HEDGE.search(found) and not re.search(r"\bor\b|\\cup|\\pm|,", expected):
            return False
        if (
            "," in expected
            and {expected[0], found[:1]} & set("([")
            and expected.startswith("\\{") != found.startswith("\\{")
        ):
            return False
        if expected.startswith("(") and "," in found and not re.search(r"^[(\[\\]|[<>=]|\\[lg]e", found):
            found = f"({found})"  # Without brackets it would be a set, in which the order is free.
        sides = [(expected, wanted, units[0][0]), (found, given, units[1][0])]
        texts = [
            str(known.value) if known else text if scale == 1 else f"({text}) \\cdot {scale}"
            for text, known, scale in sides
        ]
        return bool(call("maths", "equivalent", *texts, seconds=self.seconds))


def is_text(answer: object) -> bool:
    return type(answer) in (str, int, float)


def marked_answers(text: str) -> list[Marked]:
    """What the boxes hold. Without a box, what follows `####`, which may also open a heading."""
    boxes, depth, start, inside = [], 0, 0, 0
    for token in _BOX.finditer(text):
        if not depth and len(token[0]) > 1:
            depth, (start, inside) = 1, token.span()
        elif depth:
            depth += -1 if token[0] == "}" else 1
            boxes += [] if depth else [Marked(text[inside : token.start()].strip(), start, token.end())]
    marked = boxes or [Marked(found[1].strip(), *found.span()) for found in _HASHES.finditer(text)]
    found = [answer for answer in marked if answer.text]
    return found if boxes else [answer for answer in found[:-1] if not answer.text[0].isalpha()] + found[-1:]


def is_hedged(text: str, marked: list[Marked]) -> bool:
    """Whether the reply takes its last marked answer back, or sets another beside it."""
    last, texts = marked[-1], {answer.text for answer in marked}
    before, after = text[max(last.start - 30, 0) : last.start], text[last.end : last.end + 40]
    if len(texts) > _MOST_ANSWERS or _DENIED.search(before) or _ALTERED.match(after):
        return True
    value = as_quantity(last.text)
    if (rival := _RIVAL.search(f"{before}\0{after}")) and value != as_quantity(rival["before"] or rival["after"]):
        return True
    pairs = [(one, next_) for one, next_ in itertools.pairwise(marked) if one.text != next_.text]
    same = value and all(as_quantity(each) == value for each in texts)
    return bool(pairs) and not same and offers_both(text[pairs[-1][0].end : pairs[-1][1].start])


def as_quantity(text: str) -> Quantity | None:
    """One number, which may have a name before it and a unit after it."""
    value, words = _value_and_words(text[:_LONGEST_ANSWER])
    value = re.sub(r"^[a-zA-Z] ?= ?|^\+", "", value)
    grouped = value.replace(" ", ",") if re.fullmatch(r"-?\d{1,3}(?: \d{3})+(?:\.\d+)?", value) else value
    found, unit = NUMBER.fullmatch(grouped), scale_and_unit(words)
    number = found and value_of(found)
    return Quantity(number * unit[0], unit[1]) if unit and number is not None else None


def _value_and_words(text: str) -> tuple[str, str]:
    plain = tidied(text).strip("* ").removesuffix(".").strip("* ")
    unit = _UNIT.search(plain)
    return (plain[: unit.start()], unit[0]) if unit else (plain, "")


def _lists(gold: str, answer: str) -> bool:
    return bool(
        as_quantity(gold) and not as_quantity(answer) and _SEVERAL.search(re.sub(r"\\\w+\(.*?\)", "", tidied(answer)))
    )
