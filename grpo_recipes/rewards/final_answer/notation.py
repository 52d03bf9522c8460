"""Takes a short answer apart: its markup, its unit, and whether its value is a number, a formula or text."""

import re
import unicodedata
from dataclasses import dataclass
from fractions import Fraction

_DIGITS = r"(?:[1-9]\d{0,2}(?:,\d{3}){1,30}(?!\d)|\d{1,100})(?:\.\d{1,100})?|\.\d{1,100}"
_EXPONENT = r"[eE]([+-]?\d{1,3})(?!\d)| ?[x×*·] ?10 ?\^ ?[{(]?([+-]?\d{1,3})(?!\d)[})]?"
NUMBER = re.compile(rf"(-?(?:{_DIGITS}))(?:{_EXPONENT})?(?: ?/ ?({_DIGITS}))?", re.ASCII)
_MIXED_NUMBER = re.compile(r"(-?)(\d+) (\d+)/([1-9]\d*)")
_GROUPED_BY_SPACES = re.compile(r"-?\d{1,3}(?: \d{3})+(?:[.,]\d+)?")
_REPEATING = re.compile(r"(-?)(\d{0,100})\.(\d{0,100})\\(?:overline|bar) ?\{(\d{1,100})\}")
_DECIMAL_COMMA = re.compile(r"-?(?:\d+|\d{1,3}(?:\.\d{3})+),\d+")

_RAISED = str.maketrans("⁰¹²³⁴⁵⁶⁷⁸⁹⁻⁺", "0123456789-+")
_TIDYING = (
    (r"[−–]", "-"),
    (r"[\uff01-\uff5e]", lambda wide: unicodedata.normalize("NFKC", wide[0])),
    (r"[⁻⁺]?[⁰¹²³⁴-⁹]+", lambda found: f"^{{{found[0].translate(_RAISED)}}}"),
    (r"\\?\$|[€£¥₹`]|(?<!\\)\\[!()\[\]]|(?<![\w)])\*\*|\*\*(?![\w(])|\\(?:left|right|displaystyle)\b", ""),
    (r"(?<=[\w)])\*\*(\d+|[a-zA-Z]\b)", r"^{\1}"),
    (r"(\\[dt]?frac) ?(\\pi(?![a-z])|\d) ?(\\pi(?![a-z])|\d)", r"\1{\2}{\3}"),
    (r"[¼-¾⅐-⅞]", lambda fraction: " " + unicodedata.normalize("NFKC", fraction[0]).replace("\u2044", "/")),
    (r"\\approx\b|≈", "="),
    (r"\{,\}", ","),
    (r"(?<!\\)\\(?:[,;: ]|q?quad\b)|~", " "),
    (r"\\%|\bper cent\b", "%"),
    (r"\^ ?\{? ?\\circ ?\}?|\\degree\b", "°"),
    (r"\\(?:times|cdot)(?= ?10 ?\^)", "×"),
    (r"\\(?:text|textbf|textit|textrm|mathrm|mathbf|mbox) ?\{([^{}]{0,200})\}", r" \1"),
    (r"(?i)(?<![a-z])([ap])\.m\b\.?", r"\1m"),
    (r"\s+", " "),
)
_LATEX_FRACTION = re.compile(r"(-?)(\d*) ?\\[dt]?frac ?\{(-?[\d.,]+)\} ?\{([\d.,]+)\}")

# A lone letter after a number is a variable, unless it is a usual unit.
_UNIT_WORD = r"(?:[^\W\d_]{2,}+|[mgshlLkKNJVWCFA]\b|[^\W\x00-\u03ff]|Ω)(?: ?\^\{?-?[123]\}?)?"
_UNIT = re.compile(rf"(?:(?<=[\d}})])|(?<=\\pi)\b)(?: ?[%°]|[ /]?{_UNIT_WORD})++$")
_SCALES = {"dozen": 12, "hundred": 100, "thousand": 10**3, "k": 10**3, "lakh": 10**5, "million": 10**6}
_SCALES |= {"crore": 10**7, "billion": 10**9, "bn": 10**9, "trillion": 10**12}
# Each group has the spellings of one unit.
_SAME_UNITS = (
    "% percent pct,° degree deg,m metre meter,km kilometre kilometer,cm centimetre centimeter,mm millimetre millimeter,"
    "g gram,kg kilogram kilo,mg milligram,l litre liter,ml millilitre milliliter,s second sec,min minute,h hour hr,"
    "year yr,ft foot feet,in inch inches,mi mile,lb pound,oz ounce,dollar usd,euro eur,2 square sq squared,"
    "3 cubic cubed,/ per,k kelvin,n newton,j joule,v volt,w watt,a ampere amp,c celsius,f fahrenheit,ω ohm,hz hertz,"
    "pa pascal,mol mole,rad radian,yd yard,gal gallon,day,week,month,cent,ton tonne,mph,kj,kw,kwh,kpa,ev,nm,ms,am,pm,"
    "unit,th st nd rd,-,1"
)
_UNITS = {name: names.split()[0] for names in _SAME_UNITS.split(",") for name in names.split()}
KNOWN_UNITS = frozenset(_UNITS.values())

# Dates, versions, scores, times, numbers in another base and codes such as H2O only look like arithmetic.
_COMPOUND = re.compile(
    r"\d+(?:-\d+)+(?:[ T][\d:]+)?|\d+(?:[./]\d+){2,}|\d{1,2}:[0-5]\d(?::[0-5]\d)?|[\dA-F.]+_\{?\d+\}?|[\dA-Z]+"
    r"|\d+(?: ?[a-z] ?\d+)+[a-zA-Z]?"
)
_NOT_A_WORD = re.compile(
    r"\\(?:begin|end)\{\w+\}|\\[a-zA-Z]+|(?<![a-z])(?:sqrt|sin|cos|tan|log|ln|exp|pi|[xyz]{2,3}|[abc]{2}|abc|mn|pq)(?![a-z])"
)


@dataclass(frozen=True)
class Value:
    """`text` is the answer without the `words` at its end, which give its `scale` and its `unit`."""

    text: str
    words: str = ""
    scale: int = 1
    unit: tuple[str, ...] = ()

    @property
    def number(self) -> Fraction | None:
        number = as_number(re.sub(r"^[a-zA-Z] ?= ?|^\+", "", self.text))
        return None if number is None else number * self.scale


def tidied(text: str) -> str:
    """Without the LaTeX and Markdown that only change how it looks."""
    for pattern, replacement in _TIDYING:
        text = re.sub(pattern, replacement, text)
    return text.strip("*_ ").removesuffix(".").removesuffix("。").strip("*_ ")


def read_value(text: str) -> Value:
    """`text` is tidied."""
    found = _UNIT.search(text)
    if not found or _is_variable(text[: found.start()], found[0]):
        return Value(text)
    names = re.findall(r"[^\W\d]+|[%°/\d-]", found[0])
    scale = 1
    # K is kelvin, and k a thousand.
    while names and names[0] != "K" and names[0].lower().removesuffix("s") in _SCALES:
        scale *= _SCALES[names.pop(0).lower().removesuffix("s")]
    return Value(text[: found.start()], found[0], scale, tuple(map(_unit_name, names)))


def as_number(text: str) -> Fraction | None:
    """Exactly, since math-verify rounds to six decimals, and takes 12,5 for a set."""
    fraction = _LATEX_FRACTION.fullmatch(text)
    if fraction:
        sign, whole, above, below = fraction.groups()
        text = sign + f"{whole} {above}/{below}".lstrip()
    mixed = _MIXED_NUMBER.fullmatch(text)
    if mixed:
        size = int(mixed[2]) + Fraction(int(mixed[3]), int(mixed[4]))
        return -size if mixed[1] else size
    repeating = _REPEATING.fullmatch(text)
    if repeating:
        sign, whole, decimals, period = repeating.groups()
        size = (int(whole + decimals or 0) + Fraction(int(period), 10 ** len(period) - 1)) / 10 ** len(decimals)
        return -size if sign else size
    if _GROUPED_BY_SPACES.fullmatch(text):
        text = text.replace(" ", "")
    if _DECIMAL_COMMA.fullmatch(text) and not NUMBER.fullmatch(text):
        text = text.replace(".", "").replace(",", ".")
    found = NUMBER.fullmatch(text)
    if not found:
        return None
    digits, exponent, raised, divisor = found.groups()
    below = Fraction((divisor or "1").replace(",", ""))
    return Fraction(digits.replace(",", "")) * Fraction(10) ** int(exponent or raised or 0) / below if below else None


def words_in(text: str) -> list[str]:
    """Without commands, functions and the usual products of variables, such as xy."""
    return re.findall(r"[^\W\d_]{2,}|[^\W\x00-\u03ff]", _NOT_A_WORD.sub(" ", text))


def is_formula(text: str) -> bool:
    if _COMPOUND.fullmatch(text) and not text.isdigit():
        return False
    return bool(re.search(r"[\\^=<>+]", text)) or set(words_in(text)) <= {"or", "and"}


def _is_variable(before: str, letters: str) -> bool:
    """As in 2 xy and in 2 + 2k, but not in 2 kg or 2m."""
    if re.fullmatch("[a-zA-Z]", letters):
        return as_number(before) is None
    return not (words_in(letters) or len(letters.strip()) == 1 or re.search(r"[%°/^]", letters))


def _unit_name(word: str) -> str:
    word = word.lower()
    singular = word.removesuffix("s") if len(word) > 2 else word
    return _UNITS.get(word) or _UNITS.get(singular, singular)
