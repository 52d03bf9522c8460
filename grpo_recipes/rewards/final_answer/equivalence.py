"""Whether a short answer equals the gold one. Formulas go to math-verify, and what is no number or formula is text."""

import re
from dataclasses import dataclass
from fractions import Fraction

from grpo_recipes.rewards.bounded.pool import call
from grpo_recipes.rewards.final_answer.notation import (
    KNOWN_UNITS,
    NUMBER,
    Value,
    as_number,
    is_formula,
    read_value,
    tidied,
    words_in,
)
from grpo_recipes.rewards.text import normalised

LONGEST_ANSWER = 500
_EQUALS = re.compile(r"(?<![<>!])=")
_NUMBER_IN_TEXT = re.compile(rf"(?<![a-zA-Z\d.^{{])(?:{NUMBER.pattern})", re.ASCII)
# "eggs", but not "milliards", "thirds" or "less".
_PLURAL = re.compile(r" (?:(?!mil|bil|tril|tens|quarters)[a-z]{3,}(?<!th|rd|ve)(?<![su])s|people|children|men|women)")
# Postal codes, months and phone numbers only look like numbers. AIME writes its answers with three digits, as 025.
_CODE = re.compile(r"0\d{3,}|0\d+/\d+|\+\d+(?: \d+){2,}")
_TWO_NUMBERS = re.compile(r"\d(?:[\s,;()]|[^\W\d_]{2,}+)++-?\d")


@dataclass(frozen=True)
class Gold:
    """The gold answer to a question. A comparison that takes more than `seconds` raises LimitExceeded."""

    text: str
    question: str
    seconds: float

    @property
    def value(self) -> Value:
        text = tidied(self.text)
        value = read_value(text)
        # In "4 July" and "300 BC", the word is no unit that could be left out.
        is_name = value.words.strip()[:1].isupper() and not self._is_unit(value)
        return Value(text) if is_name else value

    def equals(self, answer: str, computes: bool) -> bool:
        """With `computes`, an expression such as 6 * 7 equals the number that it comes to."""
        answer = tidied(answer)
        wanted = self.value
        if self._is_copied_by(answer):
            return True
        if _CODE.fullmatch(tidied(self.text)):
            return False
        given = read_value(answer)
        if wanted.number is None and not is_formula(wanted.text):
            same_value = _as_text(wanted.text) == _as_text(given.text) and self._units_agree(wanted, given)
            return same_value or _as_text(tidied(self.text)) == _as_text(answer)
        if wanted.number is None:
            return self._units_agree(wanted, given) and self._same_formula(wanted, given)
        *working, result = _EQUALS.split(answer)
        if not self._same_number(wanted, read_value(result.strip()), computes):
            return False
        sides = (side.strip() for side in working if side.strip())
        return all(_is_name(side) or self._same_number(wanted, read_value(side), computes=True) for side in sides)

    def is_listed_in(self, answer: str) -> bool:
        """Whether several numbers are given where one is wanted. math-verify would multiply 3 6."""
        given = read_value(tidied(answer))
        is_one = given.number is not None or self._is_copied_by(given.text) or bool(re.search(r"[\\=]", given.text))
        return self.value.number is not None and not is_one and bool(_TWO_NUMBERS.search(given.text))

    def ends(self, prose: str) -> bool:
        """The lenient rule: it is the last number that the question lacks, or stands in the last line."""
        number = self.value.number
        prose = prose[-LONGEST_ANSWER:]
        if number is None:
            last_line = tidied(prose.rpartition("\n")[2])
            return bool(re.search(rf"(?<![a-z\d]){re.escape(tidied(self.text))}(?![a-z\d])", last_line, re.IGNORECASE))
        asked = set(_numbers_in(self.question)) - {number}
        return [found for found in _numbers_in(prose) if found not in asked][-1:] == [number]

    def _is_copied_by(self, answer: str) -> bool:
        """A gold 1,3 may be a list as well as a number."""
        text = tidied(self.text)
        return answer == text or (answer == text.replace(",", ", ") and not NUMBER.fullmatch(text))

    def _same_number(self, wanted: Value, given: Value, computes: bool) -> bool:
        if wanted.number is None or given.number is None:
            is_arithmetic = computes and not re.search(r"[^\W\dπ]", re.sub(r"\\[a-zA-Z]+|sqrt", "", given.text))
            return is_arithmetic and self._units_agree(wanted, given) and self._same_formula(wanted, given)
        if ("%" in wanted.unit) == ("%" in given.unit):
            return self._units_agree(wanted, given) and _close(wanted.number, given.number)
        if "%" in wanted.unit:
            return not given.unit and (wanted.number == given.number or _close(wanted.number / 100, given.number))
        # Gold answers often leave the sign out where the question asks for a percentage.
        same_digits = wanted.number == given.number and bool(re.search(r"(?i)%|per ?cent", self.question))
        return not wanted.unit and self._is_unit(given) and (same_digits or _close(wanted.number, given.number / 100))

    def _same_formula(self, wanted: Value, given: Value) -> bool:
        expected, found = wanted.text, given.text
        # math-verify passes over words, such as those before an equals sign.
        new_words = {word for word in words_in(found) if len(word) > 2} - {"and", *words_in(expected)}
        if new_words or not is_formula(found):
            return False
        has_brackets = {expected[:1], found[:1]} & set("([")
        if "," in expected and has_brackets and expected.startswith("\\{") != found.startswith("\\{"):
            return False  # A pair is not a set.
        if expected.startswith("(") and "," in found and not re.search(r"^[(\[\\]|[<>=]|\\[lg]e", found):
            found = f"({found})"  # Without brackets it would be a set, in which the order is free.
        elif "," not in expected and given.number is not None and not re.fullmatch(r"-?\d+\.\d+", found):
            found = str(given.number / given.scale)
        if wanted.number is not None:
            expected = str(wanted.number / wanted.scale)
        texts = _scaled(expected, wanted.scale), _scaled(found, given.scale)
        return bool(call("maths", "equivalent", *texts, seconds=self.seconds))

    def _units_agree(self, wanted: Value, given: Value) -> bool:
        """A unit may be left out, and so may a noun's adjective."""
        ours, theirs = set(wanted.unit), set(given.unit)
        if not ours or not theirs:
            return self._is_unit(given)
        return not (ours ^ theirs) & KNOWN_UNITS and (theirs <= ours or (ours <= theirs and self._is_unit(given)))

    def _is_unit(self, value: Value) -> bool:
        """A known unit, a plural or the question's own words. Any others could change the number, in some language."""
        nouns = [re.escape(word) for word in value.unit if word not in KNOWN_UNITS]
        # In "12 squared", it is the number that is squared.
        if value.unit in (("2",), ("3",)):
            return False
        if not nouns or _PLURAL.fullmatch(value.words):
            return True
        return bool(re.search(r"(?<![a-z])" + r"s?\W".join(nouns), self.question.lower()))


def _as_text(text: str) -> object:
    """Spaces and commas matter only between digits, and the brackets of an option such as (C) not at all."""
    text = re.sub(r"^\((\w)\)$|^0(?=\d:)", r"\1", text)
    return normalised(re.sub(r"(?<!\d)[ ,]|[ ,](?!\d)|[{}]", "", text))


def _is_name(side: str) -> bool:
    """Whether this side of an equation only names the result, as `x + y` and `total` do."""
    has_letter = re.search(r"[^\W\d]", re.sub(r"\\(?:times|cdot|div|[dt]?frac|sqrt)|(?<=\d) ?x ?(?=\d)", "", side))
    return bool(has_letter) and "," not in side and (" " not in side or not words_in(side))


def _numbers_in(text: str) -> list[Fraction | None]:
    return [as_number(found[0]) for found in _NUMBER_IN_TEXT.finditer(tidied(text))]


def _scaled(formula: str, scale: int) -> str:
    return formula if scale == 1 else f"({formula}) \\cdot {scale}"


def _close(first: Fraction, second: Fraction) -> bool:
    """A fraction that has no last decimal equals its first six digits."""
    endless = [pow(10, value.denominator.bit_length(), value.denominator) != 0 for value in (first, second)]
    return first == second or (endless[0] != endless[1] and abs(first - second) <= abs(first) / 250_000)
