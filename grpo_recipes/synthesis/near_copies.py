"""Tells whether a request is nearly one that is there already, by the measure of the report on overlap."""

import threading
from collections.abc import Iterable

from grpo_recipes.data.overlap import are_alike, words_in
from grpo_recipes.synthesis.checks import Check, Removed


class Requests:
    def __init__(self, known: Iterable[str]) -> None:
        self._known = set(map(words_in, known))
        self._lock = threading.Lock()

    def check(self, request: str) -> None:
        words = words_in(request)
        if any(are_alike(words, other) for other in self._known.copy()):
            raise Removed(Check.NEW, request)

    def add(self, request: str) -> None:
        """It checks again, since another thread may have added a request in the meantime."""
        with self._lock:
            self.check(request)
            self._known.add(words_in(request))
