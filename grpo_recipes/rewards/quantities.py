"""Reads a number in any usual notation, and the words beside it."""

import re
from dataclasses import dataclass
from fractions import Fraction

_DIGITS = r"(?:[1-9]\d{0,2}(?:,\d{3}){1,30}(?!\d)|\d{1,100})(?:\.\d{1,100})?|\.\d{1,100}"
_EXPONENT = r"[eE]([+-]?\d{1,3})(?!\d)| ?[x×*·] ?10 ?\^ ?[{(]?([+-]?\d{1,3})(?!\d)[})]?"
NUMBER = re.compile(rf"(-?(?:{_DIGITS}))(?:{_EXPONENT})?(?: ?/ ?({_DIGITS}))?", re.ASCII)
SCALES = {"dozen": 12, "hundred": 100, "thousand": 10**3, "lakh": 10**5, "million": 10**6, "crore": 10**7}
SCALES |= {"billion": 10**9, "trillion": 10**12, "k": 10**3, "bn": 10**9}
_SMALL = re.findall(
    r"\w+",
    "zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen fifteen sixteen seventeen "
    "eighteen nineteen",
)
_TENS = ["twenty", "thirty", "forty", "fifty", "sixty", "seventy", "eighty", "ninety"]
_SPELLED = re.compile(rf"\b(?:({'|'.join(_TENS)})(?:[- ]({'|'.join(_SMALL[1:10])}))?|({'|'.join(_SMALL)}))\b", re.I)
# Beside a number these change it or doubt it, so they are no unit.
_NO_UNIT = re.compile(
    r"is|wrong|or|and|plus|minus|not|no|negative|over|divided|multiplied|"
    r"point|power|squared|cubed|sqrt|root|factorial|pi|tau|"
    r"half|halves|(?:third|fourth|fifth|sixth|seventh|eighth|ninth|tenth|hundredth|thousandth)s?|twice|doubled?|"
    r"least|most|than|maybe|perhaps|possibly|probably|ish|if|unless|but|\w*illions?|(?:dozen|hundred|thousand)s|"
    rf"{'|'.join([*_SMALL, *_TENS, *SCALES])}"
)
_SAME_UNITS = (
    "% percent pct,° degree deg,m metre meter,km kilometre kilometer,cm centimetre centimeter,mm millimetre millimeter,"
    "g gram,kg kilogram kilo,mg milligram,l litre liter,ml millilitre milliliter,s second sec,min minute,h hour hr,"
    "year yr,ft foot feet,in inch inches,mi mile,lb pound,oz ounce,dollar usd,euro eur,2 square sq,3 cubic,/ per"
)
_UNITS = {name: names.split()[0] for names in _SAME_UNITS.split(",") for name in names.split()}
_RAISED = str.maketrans("⁰¹²³⁴⁵⁶⁷⁸⁹⁻⁺", "0123456789-+")
_TIDYING = (
    (r"[−–]", "-"),
    (r"[⁻⁺]?[⁰¹²³⁴-⁹]+", lambda found: f"^{{{found[0].translate(_RAISED)}}}"),
    (r"\\?\$|[€£¥]|\\[!()\[\]]|\*\*|\\(?:left|right|displaystyle)\b", ""),
    (r"\{,\}", ","),
    (r"(?<=\d)(?:\\[,; ]|[\u2009\u202f\xa0])(?=\d{3}(?!\d))", ","),
    (r"(?<![\d,.])0,(?=\d)", "0."),
    (r"(?<!\\)\\(?:[,;: ]|q?quad\b)|~", " "),
    (r"\\%|\bper cent\b", "%"),
    (r"\^ ?\{? ?\\circ ?\}?|\\degree\b", "°"),
    (r"\\(?:times|cdot)(?= ?10 ?\^)", "×"),
    (r"\\(?:text|textbf|textit|textrm|mathrm|mathbf|mbox) ?\{([^{}]{0,200})\}", r" \1"),
    (r"(?<![\d}])\\[dt]?frac ?\{(-?[\d.,]{1,100})\} ?\{([\d.,]{1,100})\}(?![\w\\(^!{])", r"\1/\2"),
    (r"[ \t]+", " "),
)


@dataclass(frozen=True)
class Quantity:
    value: Fraction
    unit: frozenset[str] = frozenset()


def tidied(text: str) -> str:
    """Without the LaTeX and Markdown that only change how it looks."""
    for pattern, replacement in _TIDYING:
        text = re.sub(pattern, replacement, text)
    return text.strip()


def with_digits(text: str) -> str:
    """Numbers below a hundred that are spelled out."""

    def digits(found: re.Match[str]) -> str:
        tens = 10 * _TENS.index(found[1].lower()) + 20 if found[1] else 0
        return str(tens + _SMALL.index((found[2] or found[3] or "zero").lower()))

    return _SPELLED.sub(digits, text)


def value_of(found: re.Match[str]) -> Fraction | None:
    """For a match of NUMBER."""
    digits, exponent, raised, divisor = found.group(1, 2, 3, 4)
    if not (below := Fraction((divisor or "1").replace(",", ""))):
        return None
    return Fraction(digits.replace(",", "")) * Fraction(10) ** int(exponent or raised or 0) / below


def scale_and_unit(text: str) -> tuple[int, frozenset[str]] | None:
    """What the words after a number multiply it by, and their unit. None where they are more than that."""
    scale, words = 1, re.findall(r"[^\W\d]+|[%°/\d]", re.sub(r"(?i)\b([ap])\.m\.?", r"\1m", text))
    while words and (words[0] == "k" or (len(words[0]) > 1 and words[0].lower() in SCALES)):
        scale *= SCALES[words.pop(0).lower()]
    # In "metres squared", the last word belongs to the unit.
    names = [{"squared": "2", "cubed": "3"}.get(word.lower(), word) if n else word for n, word in enumerate(words)]
    if any(len(name) > 1 and _NO_UNIT.fullmatch(name.lower()) for name in names):
        return None
    singular = [name.lower().removesuffix("s") if len(name) > 2 else name.lower() for name in names]
    return scale, frozenset(
        _UNITS.get(name.lower()) or _UNITS.get(s, s) for name, s in zip(names, singular, strict=True)
    )


def same_unit(wanted: frozenset[str], given: frozenset[str]) -> bool:
    """A unit may be left out, and a noun may have an adjective."""
    known = set(_UNITS.values())
    return not (wanted and given) or ((wanted <= given or given <= wanted) and not (wanted ^ given) & known)


def same_quantity(wanted: Quantity, given: Quantity, question: str) -> bool:
    if ("%" in wanted.unit) != ("%" in given.unit):
        share, bare = (wanted, given) if "%" in wanted.unit else (given, wanted)
        # Gold answers often leave the sign out where the question asks for a percentage.
        may_omit = share is wanted or re.search(r"%|per ?cent", question, re.IGNORECASE)
        return not bare.unit and (_close(share.value / 100, bare.value) or bool(may_omit and share.value == bare.value))
    return same_unit(wanted.unit, given.unit) and _close(wanted.value, given.value)


def _close(first: Fraction, second: Fraction) -> bool:
    """A fraction that has no last decimal equals its first six digits."""
    endless = [pow(10, value.denominator.bit_length(), value.denominator) != 0 for value in (first, second)]
    return first == second or (endless[0] != endless[1] and abs(first - second) <= abs(first) / 250_000)
