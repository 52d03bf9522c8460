"""Text for the terminal."""

import re

from grpo_recipes.system.personal import find_personal

_LONGEST_PERSONAL_VALUE = 300


def visible(text: str) -> str:
    """Control characters in data or in a model's text must not reach the terminal."""
    return re.sub(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]", lambda found: ascii(found[0])[1:-1], text)


def shortened(text: str, limit: int) -> str:
    """It never ends inside an e-mail address or a number, since a page could not mask the piece that is left."""
    if len(text) <= limit:
        return text
    found = find_personal(text[: limit + _LONGEST_PERSONAL_VALUE])
    end = min((each.start for each in found if each.start < limit < each.end), default=limit)
    return f"{text[:end]} …"


def timespan(seconds: float) -> str:
    if seconds < 90:
        return f"{seconds:.1f} s" if seconds < 10 else f"{seconds:.0f} s"
    hours, minutes = divmod(round(seconds / 60), 60)
    if not hours:
        return f"{minutes} min"
    return f"{hours} h {minutes} min" if minutes else f"{hours} h"


def dollars(amount: float) -> str:
    return f"${amount:,.2f}" if amount < 10 else f"${amount:,.0f}"


def letters(text: str) -> str:
    """For comparing texts whatever their case, spacing and punctuation."""
    return "".join(filter(str.isalnum, text.casefold()))
