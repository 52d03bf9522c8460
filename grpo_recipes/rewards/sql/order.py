"""Rewrites a gold query so that the rows which its ORDER BY ranks alike can be found."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

Row = tuple[object, ...]
_TOKEN = re.compile(
    r"""'[^']*+'?|"[^"]*+"?|`[^`]*+`?|\[[^\]]*+\]?|(?P<skip>--[^\n]*+|/\*.*?(?:\*/|\Z)|;)"""
    r"|(?P<order>\border\s++by\b)|(?P<limit>\blimit\b)|[()]",
    re.IGNORECASE | re.DOTALL,
)
_WINDOW = re.compile(r"limit\s+(?:(\d+)\s*,\s*)?\d+(?:\s+offset\s+(\d+))?\s*", re.IGNORECASE)


@dataclass(frozen=True)
class Shape:
    """`body` is the query without its own LIMIT. `inner` has the place of each other, and whether it is ordered."""

    body: str
    limit: str
    ordered: bool
    inner: list[tuple[int, bool]]

    @classmethod
    def of(cls, query: str) -> "Shape":
        query = _TOKEN.sub(lambda token: " " if token["skip"] else token[0], query)
        ordered = [False]  # One for each bracket that is open.
        end = len(query)
        inner = []
        for token in _TOKEN.finditer(query):
            if token[0] in "()":
                ordered = [*ordered, False] if token[0] == "(" else ordered[:-1]
            elif token["order"]:
                ordered[-1] = True
            elif token["limit"] and len(ordered) > 1:
                inner.append((token.start(), ordered[-1]))
            elif token["limit"]:
                end = token.start()
        return cls(query[:end], query[end:], ordered[0], inner)

    @property
    def offset(self) -> int | None:
        """None for a LIMIT that is computed."""
        if not self.limit:
            return 0
        window = _WINDOW.fullmatch(self.limit)
        return int(window[1] or window[2] or 0) if window else None

    def with_ties_broken(self, columns: int, direction: str) -> str:
        return self.body + _tie_breaker(self.ordered, columns, direction)

    def with_inner_tie_broken(self, subquery: int, columns: int, direction: str) -> str:
        place, ordered = self.inner[subquery]
        return self.body[:place] + _tie_breaker(ordered, columns, direction) + self.body[place:] + self.limit


def fits_the_ties(rows: Sequence[Row], offset: int, rising: Sequence[Row], falling: Sequence[Row]) -> bool:
    """`rising` and `falling` are the whole result, with its ties broken each way."""
    return all(
        not Counter(rows[max(start - offset, 0) : max(end - offset, 0)]) - Counter(rising[start:end])
        for start, end in _ties(rising, falling)
    )


def _ties(rising: Sequence[Row], falling: Sequence[Row]) -> Iterator[tuple[int, int]]:
    """A run of tied rows ends where both orders have seen the same rows."""
    start = 0
    balance: Counter[Row] = Counter()
    for end, pair in enumerate(zip(rising, falling, strict=True), 1):
        for row, change in zip(pair, (1, -1), strict=True):
            balance[row] += change
            if not balance[row]:
                del balance[row]
        if not balance or end == len(rising):
            yield start, end
            start = end


def _tie_breaker(ordered: bool, columns: int, direction: str) -> str:
    terms = ", ".join(f"{number} COLLATE BINARY {direction}" for number in range(1, columns + 1))
    return f"{',' if ordered else ' ORDER BY'} {terms} "
