"""Counts the test rows that are less new than they look."""

import json
import math
import random
import re
from collections import Counter, defaultdict
from collections.abc import Sequence

from grpo_recipes.core.example import Example, portable_answer
from grpo_recipes.store.state import Overlap

_ALIKE = 0.8
_SAMPLED_ROWS = 10_000


def measure_overlap(test: Sequence[Example], train: Sequence[Example]) -> Overlap:
    answers = [_answer(row) for row in test if row.answer]
    trained = set(answers).intersection(map(_answer, train))
    return {
        "near_copies": _near_copies(list(map(_words, test)), train),
        "same_answers": sum(answer in trained for answer in answers),
    }


def _near_copies(tested: list[frozenset[str]], train: Sequence[Example]) -> int:
    """A near-copy lacks at most a fifth of a row's words, so only rows with one of its rarest are compared."""
    sample = random.Random(0).sample(train, min(len(train), _SAMPLED_ROWS))
    counts = Counter(word for row in sample for word in _words(row))
    by_rare_word = defaultdict(set)
    for words in tested:
        for word in sorted(words, key=lambda word: (counts[word], word))[: math.ceil((1 - _ALIKE) * len(words)) + 1]:
            by_rare_word[word].add(words)
    copied: set[frozenset[str]] = set()
    for theirs in map(_words, train):
        candidates = {words for word in theirs for words in by_rare_word.get(word, ())} - copied
        copied |= {words for words in candidates if are_alike(words, theirs)}
    return sum(words in copied for words in tested)


def are_alike(words: frozenset[str], others: frozenset[str]) -> bool:
    return len(words & others) >= _ALIKE * len(words | others)


def words_in(text: str) -> frozenset[str]:
    return frozenset(re.findall(r"\w+", text.casefold()))


def _words(example: Example) -> frozenset[str]:
    return words_in(" ".join(m["content"] for m in example.messages if m["role"] == "user"))


def _answer(example: Example) -> str:
    return json.dumps(portable_answer(example.answer), sort_keys=True)
