"""Finds the answer that a reply marks as final. No rule here reads the words around a mark, so any language will do."""

import re
from dataclasses import dataclass

from grpo_recipes.rewards.text import side_by_side

# A model may correct itself once. More than that is a list of guesses.
_MOST_ANSWERS = 2
_BOX = re.compile(r"\\(?:boxed|fbox) ?\{|[{}]")
_HASHES = re.compile(r"####(?!#)[ \t]*+\n?([^\n]*+)")
# The escapes are the full-width punctuation of Chinese and Japanese.
_ANSWER_LABEL = re.compile(
    r"(?:^|(?<=[.!?] )|(?<=[\u3002\uff01\uff1f]))[ \t#*_>-]{0,9}(?:final )?answer[*_ ]{0,3}[:\uff1a]",
    re.IGNORECASE | re.MULTILINE,
)


@dataclass(frozen=True)
class Marked:
    """An answer, and where its mark begins and ends in the reply."""

    text: str
    start: int
    end: int


def marked_answers(text: str) -> list[Marked]:
    """What the boxes hold, and a last line `Answer:`. Without either, what follows `####`, as in GSM8K."""
    boxes = _boxes(text)
    line = _answer_line(text)
    if line is None:
        return boxes or _after_hashes(text)
    if boxes and (boxes[-1].start > line.start or _repeats(line.text, boxes[-1].text)):
        return boxes
    return [*boxes, line]


def offers_several(text: str, different: list[Marked]) -> bool:
    """`different` has the last mark of each different answer, in the order of the reply."""
    if len(different) == _MOST_ANSWERS:
        return side_by_side(text[different[0].end : different[1].start])
    return len(different) > _MOST_ANSWERS


def _boxes(text: str) -> list[Marked]:
    boxes = []
    depth = 0
    opening = (0, 0)
    for token in _BOX.finditer(text):
        if depth:
            depth += -1 if token[0] == "}" else 1
            if not depth:
                boxes.append(Marked(text[opening[1] : token.start()].strip(), opening[0], token.end()))
        elif len(token[0]) > 1:
            depth, opening = 1, token.span()
    return [box for box in boxes if box.text]


def _answer_line(text: str) -> Marked | None:
    """The value may stand on the line below its label."""
    labels = list(_ANSWER_LABEL.finditer(text))
    if not labels:
        return None
    value = text[labels[-1].end() :].strip("*_ \t\r\n")
    # A displayed formula has lines of its own for its delimiters.
    if not value or "\n" in re.sub(r"\$\$|\\[\[\]]", "", value).strip():
        return None
    return Marked(value, labels[-1].start(), len(text))


def _repeats(line: str, boxed: str) -> bool:
    return bool(re.search(rf"(?<![\w.,/-]){re.escape(boxed)}(?!\w|[.,/]\d)", line))


def _after_hashes(text: str) -> list[Marked]:
    """Hashes also open a heading, so before the last, only those count that no word follows."""
    marked = [Marked(found[1].strip(), *found.span()) for found in _HASHES.finditer(text) if found[1].strip()]
    return [answer for answer in marked[:-1] if not answer.text[0].isalpha()] + marked[-1:]
