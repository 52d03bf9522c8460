"""Tells a reply that corrects itself from one that offers two answers."""

import re

HEDGE = re.compile(
    r"\b(?:or(?! rather)|either|maybe|perhaps|possibly|alternatively|otherwise|"
    r"(?:could|might|may) (?:also |well )?be)\b",
    re.IGNORECASE,
)
_CORRECTION = re.compile(
    r"\b(?:wait|slip|mistake|wrong|error|(?:in)?correct\w*|actually|rather|instead|sorry|oops|final)\b", re.IGNORECASE
)
_FILLER = re.compile(r"```\w*|\\\w+|\band\b|[\W\d_]")


def offers_both(between: str) -> bool:
    """`between` is the text that separates two different answers."""
    if _CORRECTION.search(between):
        return False
    # Only the words that lead up to the second answer matter: a long working has its own "or".
    return bool(HEDGE.search(between[-60:])) or not _FILLER.sub("", between)
