"""The rules for text that several judges share."""

import re
import unicodedata
from collections.abc import Hashable
from decimal import Decimal

# A leading zero marks a code, such as 02134, and not a number.
_NUMBER = re.compile(r"-?(0|[1-9]\d{0,2}(,\d{3})+|[1-9]\d*)(\.\d+)?", re.ASCII)
_DECIMAL_COMMA = re.compile(r"-?(0|[1-9]\d*|[1-9]\d{0,2}(\.\d{3})+),\d+", re.ASCII)
_LONGEST_NUMBER = 100
_KEPT_APART = [
    (re.compile(pattern), replacement)
    for pattern, replacement in (
        (r"(?<=\d)(?=[⁻⁺⁰¹²³⁴-⁹])", "^"),
        (r"(?<=\d)(?=[₀-₉])", "_"),
        (r"(?<=\d)(?=[¼-¾⅐-⅞①-⑳])", " "),
        (r"(?<=[a-z])\^(?=[23]\b)", ""),
        ("″", '"'),
        # In these units, the case is the difference between milli and mega, or between bits and bytes.
        (r"(?<=\d)( ?)m(?=(?:Wh?|V|J|Pa|Hz|Ω)\b)", r"\1milli"),
        (r"(?<=\d)( ?[KMGT])b\b", r"\1bit"),
    )
]
_MARKS = str.maketrans("“”‘’′−⁄", "\"\"'''-/")

_MOST_JOINING_WORDS = 3
_MARKUP = re.compile(r"(?:```|~~~)\w*|\\[a-zA-Z]+")
_SENTENCE_START = re.compile(r"[.!?\u3002\uff01\uff1f\n][ \t*_(]{0,4}([^\W\d_])")


def normalised(text: str) -> Hashable:
    """Unicode's own tidying would turn 10³ into 103 and 1½ into 11/2, so those are kept apart first."""
    for pattern, replacement in _KEPT_APART:
        text = pattern.sub(replacement, text)
    plain = " ".join(unicodedata.normalize("NFKC", text).translate(_MARKS).casefold().split()).rstrip(".,;: ")
    # A lone quotation mark means feet, inches or minutes.
    if len(plain) > 1 and plain[0] == plain[-1] in "\"'":
        plain = plain[1:-1].rstrip(".,;: ")
    if len(plain) > _LONGEST_NUMBER:
        return plain
    if _NUMBER.fullmatch(plain):
        return Decimal(plain.replace(",", ""))
    return Decimal(plain.replace(".", "").replace(",", ".")) if _DECIMAL_COMMA.fullmatch(plain) else plain


def side_by_side(between: str) -> bool:
    """Whether two answers with this text between them are offered together, as in "17 or 18".

    Otherwise the second corrects the first.
    """
    between = _MARKUP.sub(" ", between)
    if any(not letter.islower() for letter in _SENTENCE_START.findall(between)):
        return False
    return len(re.findall(r"[^\W\d_]+", between)) <= _MOST_JOINING_WORDS
