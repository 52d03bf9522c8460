"""Splits examples into test, validation and training rows."""

import hashlib
import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass

from grpo_recipes.core.example import Example


@dataclass(frozen=True)
class Splits:
    test: list[Example]
    validation: list[Example]
    train: list[Example]


def first_request(example: Example) -> str:
    """Examples that open with the same request stay on one side, whatever their tools, case or spacing."""
    request = next((m["content"] for m in example.messages if m["role"] == "user"), example.messages[0]["content"])
    return " ".join(request.casefold().split())


def families(examples: Sequence[Example]) -> list[str]:
    """Each example's first request. A conversation's turns have the same one, so these are the statistics' units."""
    return [first_request(example) for example in examples]


def split_examples(
    examples: Sequence[Example],
    *,
    seed: int,
    test_size: int,
    validation_size: int,
    train_size: int | None,
    fits: Callable[[Example], bool],
    seen_before: Iterable[Example] = (),
) -> Splits:
    """Test rows are drawn first, so no other size moves them. A split is short where the rows run out.

    `fits` is asked only about rows that would be used. The requests in `seen_before` are never held out.
    """
    by_request: dict[str, list[Example]] = {}
    for example in examples:
        by_request.setdefault(first_request(example), []).append(example)
    order = sorted(by_request, key=lambda name: hashlib.sha256(f"{seed}:{name}".encode(errors="replace")).digest())
    seen = {first_request(example) for example in seen_before}
    held_out: set[str] = set()

    def hold_out() -> Iterator[Example]:
        for name in order:
            if name not in seen and name not in held_out:
                held_out.add(name)
                # A repeated prompt would count twice and narrow the intervals.
                unique = {repr((row.messages, row.tools)): row for row in reversed(by_request[name])}
                yield from filter(fits, reversed(unique.values()))

    test = list(itertools.islice(hold_out(), test_size))
    validation = list(itertools.islice(hold_out(), validation_size))
    remaining = (row for name in order if name not in held_out for row in by_request[name])
    return Splits(test, validation, list(itertools.islice(filter(fits, remaining), train_size)))
