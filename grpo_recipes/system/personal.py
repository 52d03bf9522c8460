"""Finds e-mail addresses, phone numbers and card numbers in text. Figures, dates and ids are left alone."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Literal

Kind = Literal["e-mail", "phone", "card"]

_EMAIL = re.compile(r"\w[\w.+'-]{0,63}(?:@|%40)(?:[^\W_][\w-]{0,62}\.){1,8}[^\W\d_]{2,24}")

# A number that is part of a word, an id or a longer figure is none of ours. Chinese and Japanese need no spaces.
_START = r"(?<![\dA-Za-z_])(?<![\dA-Za-z]-)(?<!\d\.)"
_END = r"(?![\dA-Za-z_]|[.-]\d)"
# An extension follows a phone number without a space.
_PHONE_END = rf"(?:(?=x\d)|{_END})"
_CARD = re.compile(rf"{_START}(?=(\d{{13,19}}|\d{{4}}([ .-])\d{{4,6}}(?:\2\d{{3,5}}){{1,3}}){_END})")
# The first digits and the lengths of the large networks' cards.
_ISSUED_CARD = re.compile(r"4\d{12}(\d{3}){0,2}|(5[0-8]|2[2-7])\d{14}|3[47]\d{13}|3[0689]\d{12}|(35|6\d)\d{14,17}")

_GROUPS = r"\(?\d{1,15}\)?(?:(?:[ ./-]| ?[/-] | ?\(|(?<=\)))\d{1,12}\)?){0,7}"
_INTERNATIONAL = re.compile(rf"(?<![\dA-Za-z])\(?(?:\+ ?|%2B|(?<![.-])00(?=[1-9]\d{{0,2}}[ -]))({_GROUPS})")
_DATE = r"(?:\d\d?[./-]\d\d?[./-](?:\d\d){1,2}|(?:19|20)\d\d[./-]\d\d[./-]\d\d)(?![./-]?\d)"
_DECIMAL = r"\d{1,2}\.\d{5,}"
# The text does not say which country a national number is of, so these go by how countries write theirs.
_NATIONAL_FORMS = (
    r"(?:1[ .-]?)?(?:\(\d{3}\) ?|\d{3}[.-]|[2-9]\d\d )\d{3}[ .-]\d{4}",  # North America
    r"\(\d{2,5}\) ?\d{3,5}[ -]?\d{3,4}",  # An area code in brackets
    r"0[1-9](?:[ .-]\d\d){4}",  # France
    rf"(?<!\d/)(?!{_DATE})0[1-9]\d{{0,3}}(?:(?:[ /-]| [/-] )\d{{2,8}}){{1,4}}",  # A trunk prefix, as in most countries
    r"0(?:7\d{9}|1[5-7]\d{8,9}|[467]\d{8})",  # Such mobile numbers in one piece
    r"1[3-9]\d[ -]\d{4}[ -]\d{4}",  # China
    r"[6-9]\d{4}[ -]\d{5}",  # India
)
_NATIONAL = re.compile(rf"{_START}(?:{'|'.join(_NATIONAL_FORMS)}){_PHONE_END}")

# After one of these words, as in `"phone_number": "5550132"`, a number needs no particular form.
_UP_TO_THE_NUMBER = r"""(?:[\W_]{0,3}(?:number|num|no|nr|is|me|us|him|her|them|back|at|on|to)){0,4}[\s"'\\:=#.]{0,8}"""
_PHONE_WORDS = r"(?:tele|cell)?phone|tel|t[eé]l[eé](?:fono?|phone)|telefon(?:nummer|e)?|mobile?|cell|fax|whatsapp|sms"
# Also within a name such as `homePhone`.
_WORD_START = r"(?:(?<![a-z])|(?=(?-i:[A-Z])))"
_NAMED_PHONE = re.compile(
    rf"{_WORD_START}(?:{_PHONE_WORDS}|call|dial|(?:text|reach|ring) (?:me|us)|my number|电话|手机|電話)"
    rf"{_UP_TO_THE_NUMBER}(?!{_DATE}|{_DECIMAL})({_GROUPS}){_PHONE_END}",
    re.IGNORECASE,
)
_NAMED_CARD = re.compile(rf"(?:card|visa|amex){_UP_TO_THE_NUMBER}(\d(?:[ -]?\d){{12,18}}){_END}", re.IGNORECASE)

_FEWEST_DIGITS, _FEWEST_NATIONAL_DIGITS, _MOST_DIGITS = 7, 10, 15
_ESCAPE = re.compile(r"\\[nrt]")
_PLAIN_SIGNS = str.maketrans("\u00a0\u2009\u202f\u2010\u2011\u2012\u2013\uff0b\uff20", "   ----+@")


@dataclass(frozen=True)
class Found:
    """`value` is the same for the spellings of one address or number that differ in case or punctuation."""

    kind: Kind
    start: int
    end: int
    value: str


def find_personal(text: str) -> list[Found]:
    """In the order of the text, and without overlaps."""
    # The text may be JSON, where the `n` of a line break would join the next word. Every place stays as it is.
    plain = _ESCAPE.sub("\n\n", text).translate(_PLAIN_SIGNS)
    candidates = [*_emails(plain), *_cards(plain), *_international_phones(plain), *_national_phones(plain)]
    found: list[Found] = []
    for each in sorted(candidates, key=lambda each: (each.start, -each.end)):
        if not found or each.start >= found[-1].end:
            found.append(each)
    return found


def replace_personal(text: str, replacement: Callable[[Found], str]) -> str:
    pieces = []
    position = 0
    for found in find_personal(text):
        pieces += [text[position : found.start], replacement(found)]
        position = found.end
    return "".join([*pieces, text[position:]])


class Masker:
    """Writes `[phone 2]` for the second number that it meets, so that a reader still sees whether two are the same."""

    def __init__(self) -> None:
        self._numbers: dict[Kind, dict[str, int]] = {}

    def mask(self, text: str) -> str:
        return replace_personal(text, self._label)

    def _label(self, found: Found) -> str:
        numbers = self._numbers.setdefault(found.kind, {})
        return f"[{found.kind} {numbers.setdefault(found.value, len(numbers) + 1)}]"


def _emails(text: str) -> Iterator[Found]:
    if "@" in text or "%40" in text:
        for match in _EMAIL.finditer(text):
            yield Found("e-mail", *match.span(), match[0].lower().replace("%40", "@"))


def _cards(text: str) -> Iterator[Found]:
    for match in _CARD.finditer(text):
        for number in _with_fewer_groups(match[1]):
            digits = _digits(number)
            if _ISSUED_CARD.fullmatch(digits) and _passes_luhn(digits):
                yield Found("card", match.start(), match.start() + len(number), digits)
                break
    for match in _NAMED_CARD.finditer(text):
        yield Found("card", *match.span(1), _digits(match[1]))


def _international_phones(text: str) -> Iterator[Found]:
    for match in _INTERNATIONAL.finditer(text):
        number = _international_number(match[1])
        if number:
            yield Found("phone", match.start(), match.start(1) + len(number), _digits(number))


def _international_number(groups: str) -> str | None:
    """A number of the right length counts though no exchange has it, unless it reads as a signed decimal."""
    import phonenumbers

    possible = None
    for text in _with_fewer_groups(groups):
        if len(_digits(text)) < _FEWEST_DIGITS:
            break
        try:
            number = phonenumbers.parse(f"+{text}")
        except phonenumbers.NumberParseException:
            continue
        is_decimal = re.match(r"\d+\.\d+(?![.\d-])", text)
        if phonenumbers.is_valid_number(number) and (not is_decimal or text.startswith(f"{number.country_code}.")):
            return text
        if phonenumbers.is_possible_number(number) and not is_decimal and len(_digits(text)) > _FEWEST_DIGITS:
            possible = possible or text
    return possible


def _national_phones(text: str) -> Iterator[Found]:
    spans = [(match.start(), match[0], _FEWEST_NATIONAL_DIGITS) for match in _NATIONAL.finditer(text)]
    spans += [(match.start(1), match[1], _FEWEST_DIGITS) for match in _NAMED_PHONE.finditer(text)]
    for start, groups, fewest in spans:
        number = next((each for each in _with_fewer_groups(groups) if len(_digits(each)) <= _MOST_DIGITS), "")
        if len(_digits(number)) >= fewest:
            yield Found("phone", start, start + len(number), _digits(number))


def _with_fewer_groups(number: str) -> list[str]:
    """The longest first. Another number may follow the one that is meant."""
    return [number[: group.end()] for group in reversed(list(re.finditer(r"\d+", number)))]


def _digits(text: str) -> str:
    return "".join(str(int(sign)) for sign in text if sign.isdecimal())


def _passes_luhn(digits: str) -> bool:
    doubled = [sum(divmod(2 * int(digit), 10)) for digit in digits[-2::-2]]
    return (sum(doubled) + sum(map(int, digits[::-2]))) % 10 == 0
