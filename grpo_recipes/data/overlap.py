"""Counts the test rows that are less new than they look."""

import json
import math
import re
from collections import Counter, defaultdict
from collections.abc import Sequence

from grpo_recipes.core.example import Example, portable_answer
from grpo_recipes.store.state import Overlap

_ALIKE = 0.8


def measure_overlap(test: Sequence[Example], train: Sequence[Example]) -> Overlap:
    answers = {_answer(row) for row in train}
    return {
        "near_copies": _near_copies(list(map(_words, test)), set(map(_words, train))),
        "same_answers": sum(_answer(row) in answers for row in test if row.answer),
    }


def _near_copies(tested: list[frozenset[str]], trained: set[frozenset[str]]) -> int:
    """A near-copy must have one of a row's rarest words, so only such pairs are compared."""
    counts, by_rare_word = Counter(word for words in trained for word in words), defaultdict(set)
    for words in tested:
        for word in sorted(words, key=lambda word: (counts[word], word))[: math.ceil((1 - _ALIKE) * len(words)) + 1]:
            by_rare_word[word].add(words)
    copied: set[frozenset[str]] = set()
    for theirs in trained:
        candidates = {words for word in theirs for words in by_rare_word.get(word, ())} - copied
        copied |= {words for words in candidates if len(words & theirs) >= _ALIKE * len(words | theirs)}
    return sum(words in copied for words in tested)


def _words(example: Example) -> frozenset[str]:
    return frozenset(
        re.findall(r"\w+", " ".join(m["content"] for m in example.messages if m["role"] == "user").casefold())
    )


def _answer(example: Example) -> str:
    return json.dumps(portable_answer(example.answer), sort_keys=True)
