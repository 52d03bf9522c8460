"""Whether a reply in plain words gives the gold answer: a number, or a short text. One statement of it is judged."""

import itertools
import re
from fractions import Fraction

from grpo_recipes.core.example import Example
from grpo_recipes.core.verdict import Verdict
from grpo_recipes.rewards.extraction import normalised
from grpo_recipes.rewards.hedges import HEDGE, offers_both
from grpo_recipes.rewards.maths import as_quantity, is_hedged, is_text, marked_answers
from grpo_recipes.rewards.quantities import (
    NUMBER,
    SCALES,
    Quantity,
    same_quantity,
    scale_and_unit,
    tidied,
    value_of,
    with_digits,
)
from grpo_recipes.rewards.replies import after_thinking, request_of

_READ_CHARACTERS = 2000
_ANNOUNCED = re.compile(r"\banswer(?: is:?|:)\s*+((?:[^\n.]|\.(?!\s+[A-Z]))++)", re.IGNORECASE)
_SENTENCE_END = re.compile(r"(?<=[.!?])\s+|\n+")
_CLAUSE_END = re.compile(r"[,:;] |\b(?:but|so|and)\b")
_DENIAL = re.compile(
    r"\b(?:not|never|cannot|neither|nor|unsure|except|instead of|rather than)\b|n['’]t\b|≠|!=|\\neq?\b", re.I
)
_BOUND = re.compile(r"(?:\bthan|\bover|\bunder|\babove|\bbelow|\bup to|\bat most|\bbetween|[<>≤≥]) ?$", re.IGNORECASE)
_DOUBT = re.compile(
    r" ?(?:[a-z]+ )?\(?(?:or|plus|and a half|squared|cubed|is (?:not|wrong|incorrect)|isn't)\b|\+(?! ?\d)|[!^]\{?\d",
    re.I,
)
_OPERATOR = re.compile(r" ?(?:[-+*×x·÷%^]|\\times|\\cdot|\\div|plus|minus|times|divided by|multiplied by) ?\(?", re.I)
_RESULT = re.compile(r"=|\b(?:is|are|equals?|gives?|makes?|leaves?|gets?|totals?|so|therefore)\b", re.IGNORECASE)
_MENTION = re.compile(rf"(?:(?<![\w.:/^{{)-])|(?<=[\d)])(?=-))(?:{NUMBER.pattern})(?![\d]|[:.]\d|(?:st|nd|rd|th)\b)")
_NEXT_WORDS = re.compile(rf"(?: ?(?:{'|'.join(SCALES)})\b)*(?: ?%| percent\b)?", re.IGNORECASE)
_PLAIN_WORD = re.compile(
    "a|an|the|it|its|that|this|they|he|she|there|i|we|you|my|is|are|was|were|be|been|has|have|had|would|will|do|does|"
    "did|in|on|at|of|to|for|by|from|as|with|so|called|named|located|found|based|according|answer|result|s",
    re.IGNORECASE,
)
_OPPOSITES = {"yes": "no", "no": "yes", "true": "false", "false": "true"}


def final_answer(completion: str, example: Example) -> Verdict | None:
    if not is_text(example.answer):
        return None
    if not (text := (after_thinking(completion) or "").strip()):
        return Verdict(False, mistake="no_final_answer")
    gold, question, ending = str(example.answer), request_of(example), text[-_READ_CHARACTERS:]
    marked, plain = marked_answers(text), tidied(re.sub(r"[`_]", "", ending))
    announced = list(_ANNOUNCED.finditer(plain))
    if is_hedged(text, marked) if marked else _announces_several(plain, announced):
        return Verdict(False, mistake="many_answers")
    given = tidied(marked[-1].text[:_READ_CHARACTERS]) if marked else announced[-1][1] if announced else plain
    if not (wanted := as_quantity(gold)):
        correct = _gives_text(tidied(gold), given, question)
    elif alone := as_quantity(given):
        correct = same_quantity(wanted, alone, question)
    else:
        correct = _gives_number(wanted, given, question)
    if correct and "<tool_response" in text:
        # A small model's first right answers are echoes of the tool's result, which no person would want as a reply.
        return Verdict(False, lenient=True, mistake="format", credit=0.3)
    return Verdict(correct, mistake=None if correct else "wrong_answer")


def _announces_several(text: str, announced: list[re.Match[str]]) -> bool:
    if not announced:
        return False
    last, different = announced[-1], {found[1].strip(". ") for found in announced}
    doubted = _DENIAL.search(_CLAUSE_END.split(_SENTENCE_END.split(text[: last.start()])[-1])[-1])
    if doubted or len(different) > 2 or HEDGE.match(text[last.end() :].lstrip(". \n")):
        return True
    return len(different) > 1 and offers_both(re.sub(r"(?i)\bthe\b", "", text[announced[-2].end() : last.start()]))


def _gives_number(wanted: Quantity, text: str, question: str) -> bool:
    """The last sentence with a number of its own decides. Those before it may show the working."""
    asked = {abs(value_of(found) or Fraction()) for found in NUMBER.finditer(tidied(question))}
    given = set() if abs(wanted.value) in asked else asked
    sentences = _SENTENCE_END.split(text if re.search(r"\d", text) else with_digits(text))
    said = [(sentence, found) for sentence in sentences if (found := _stated(sentence, given))]
    if not said:
        return False
    sentence, numbers = said[-1]
    if sentence.endswith("?") or (len(sentence) > 20 and sentence in question):
        return False
    if len(said) > 1 and said[-2][1] != numbers and (HEDGE.search(sentence) or not re.search(r"[=a-zA-Z]", sentence)):
        return False
    # The question's own numbers may follow the answer. Any other is a second guess.
    others = [number for number in numbers[1:] if not (number and abs(number.value) in asked)]
    return all(number and same_quantity(wanted, number, question) for number in (numbers[0], *others))


def _stated(sentence: str, given: set[Fraction]) -> list[Quantity | None]:
    """The numbers that a sentence puts forward, without its working. None stands for one that it leaves in doubt."""
    mentions = list(_MENTION.finditer(sentence))
    operands = set()
    for one, next_ in itertools.pairwise(mentions):
        between = sentence[one.end() : next_.start()]
        operands |= {one, next_} if _OPERATOR.fullmatch(between) or not between else set()
    stated: list[tuple[int, Quantity | None]] = []
    for mention in mentions:
        before, after = (
            sentence[max(mention.start() - 80, 0) : mention.start()],
            sentence[mention.end() : mention.end() + 40],
        )
        words = _NEXT_WORDS.match(after)
        value, unit = value_of(mention), scale_and_unit(words[0] if words else "")
        if mention in operands or value is None or not unit or _DENIAL.search(_CLAUSE_END.split(before)[-1]):
            continue
        if _BOUND.search(before) or re.search(r"\bor $", before) or _DOUBT.match(after):
            stated += (
                []
                if abs(value) in given and not re.search(r"\bor\b", before[-4:] + after[:4])
                else [(mention.start(), None)]
            )
        elif abs(value * unit[0]) not in given:
            sign = -1 if re.search(r"\b(?:negative|minus) $", before) else 1
            stated.append((mention.start(), Quantity(sign * value * unit[0], unit[1])))
    results = [found.end() for found in _RESULT.finditer(sentence, 0, stated[-1][0])] if stated else []
    start = results[-1] if results and not HEDGE.search(sentence) else 0
    return [number for place, number in stated if place >= start]


def _gives_text(gold: str, text: str, question: str) -> bool:
    """A sentence must hold the answer, and no other word that could be a second guess."""
    if normalised(text.strip("*. ")) == normalised(gold):
        return True
    words = re.findall(r"\w+", text.casefold())
    if opposite := _OPPOSITES.get(gold.casefold()):
        return words[:1] == [gold.casefold()] and opposite not in words and not HEDGE.search(text)
    pattern = re.compile(rf"(?<![\w-]){re.escape(gold.rstrip('.'))}(?![\w-])", re.IGNORECASE)
    sentences = _SENTENCE_END.split(pattern.sub("\0", text))
    if not (sentence := next((each for each in sentences if "\0" in each), None)) or HEDGE.search(" ".join(sentences)):
        return False
    # A question that holds the answer holds the wrong options too.
    known = set() if pattern.search(question) else {word[:5] for word in re.findall(r"\w+", question.casefold())}

    def unknown(part: str) -> list[str]:
        return [w for w in re.findall(r"\w+", part) if not _PLAIN_WORD.fullmatch(w) and w.casefold()[:5] not in known]

    frame, _, rest = sentence.partition("\0")
    beside = re.findall(r"\w+", frame)[-1:] + re.findall(r"\w+", rest)[:1]
    others = [each for each in sentences if "\0" not in each]
    rivals = [word for each in (*others, sentence) for word in unknown(each.partition(" ")[2]) if not word.islower()]
    listed = any(len(each.split()) < 3 or (frame.strip() and each.startswith(frame)) for each in others)
    denied = _DENIAL.search(sentence) or sentence.endswith("?")
    return not (denied or rivals or listed or unknown(" ".join(beside)) or len(unknown(sentence)) > 1)
