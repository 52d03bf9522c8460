"""Splits examples into test, validation and training rows."""

import hashlib
import itertools
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from types import MappingProxyType

from grpo_recipes.config.schema import SplitBy
from grpo_recipes.core.example import Example, Placement
from grpo_recipes.data.families import families, fingerprint, first_request, openings
from grpo_recipes.rewards.tool_call.expected import expected_calls


@dataclass(frozen=True)
class Splits:
    test: list[Example]
    validation: list[Example]
    train: list[Example]


def split_examples(
    examples: Sequence[Example],
    *,
    seed: int,
    test_size: int,
    validation_size: int,
    train_size: int | None,
    fits: Callable[[Example], bool],
    seen_before: Collection[str] = (),
    validates_on_seen: bool = False,
    only_tested: Collection[int] = (),
    by: SplitBy = "conversation",
    placements: Mapping[str, Placement] = MappingProxyType({}),
) -> Splits:
    """Test rows are drawn first, so no other size moves them. A split is short where the rows run out.

    `fits` is asked only about rows that would be used. A family with a fingerprint in `seen_before` is never tested.
    With `validates_on_seen`, such families fill up the validation rows once the others have run out.
    A row whose address is in `only_tested` becomes a test row or none.
    """
    conversations = {name: place.conversation for name, place in placements.items() if place.conversation}
    names = list(map(first_request, examples)) if by == "first_request" else families(examples, conversations)
    family_of = {id(row): name for row, name in zip(examples, names, strict=True)}
    groups = _joined(examples, names, lambda row: _links(row, by, placements.get(row.id)))
    order = sorted(groups, key=lambda name: hashlib.sha256(f"{seed}:{name}".encode(errors="replace")).digest())
    sides = {name: {placements[row.id].side for row in rows if row.id in placements} for name, rows in groups.items()}
    held_out: set[str] = set()

    def is_free(row: Example) -> bool:
        return id(row) not in only_tested

    def hold_out(avoided: Collection[str]) -> Iterator[Example]:
        for name in sorted(order, key=lambda name: "train" in sides[name]):
            own = {family_of[id(row)] for row in groups[name]}
            # Families that are joined into most of the data would leave little to train on.
            too_large = len(own) > 1 and len(groups[name]) > len(examples) / 2
            if name in held_out or too_large or any(fingerprint(family) in avoided for family in own):
                continue
            held_out.add(name)
            # A repeated prompt would count twice, and a turn that is only a greeting is in the training rows too.
            rows = [row for row in groups[name] if len(openings(row)[-1]) >= len(family_of[id(row)])]
            lengths = Counter(len(row.messages) for row in rows)
            # Spelling out every turn of a long conversation would take quadratic time.
            keys = [_shown(row) if lengths[len(row.messages)] > 1 else id(row) for row in rows]
            unique = dict(zip(reversed(keys), reversed(rows), strict=True))
            yield from filter(fits, reversed(unique.values()))

    test = list(itertools.islice(hold_out(seen_before), test_size))
    candidates = hold_out(seen_before)
    if validates_on_seen:
        candidates = itertools.chain(candidates, hold_out(()))
    validation = list(itertools.islice(filter(is_free, candidates), validation_size))
    trainable = (name for name in order if name not in held_out and "held_out" not in sides[name])
    remaining = (row for name in trainable for row in groups[name] if is_free(row))
    return Splits(test, validation, list(itertools.islice(filter(fits, remaining), train_size)))


def _shown(example: Example) -> str:
    return repr((example.messages, example.tools, example.user_turns, example.scenario))


def _links(example: Example, by: SplitBy, placement: Placement | None) -> list[Hashable]:
    links: list[Hashable] = []
    if by == "tool":
        links += [("tool", expected.call.name) for expected in expected_calls(example) or ()]
    if example.synthesized_task:
        links.append(("task", example.synthesized_task))
    if placement and placement.group:
        links.append(("group", placement.group))
    if placement and placement.conversation:
        links.append(("conversation", placement.conversation))
    return links


def _joined(
    examples: Sequence[Example], names: Sequence[str], links: Callable[[Example], list[Hashable]]
) -> dict[str, list[Example]]:
    """Families that have a link in common become one group, which has the first of their names."""
    parent: dict[str, str] = {}
    first_with: dict[Hashable, str] = {}

    def root(name: str) -> str:
        while name in parent:
            parent[name] = parent.get(parent[name], parent[name])
            name = parent[name]
        return name

    for example, name in zip(examples, names, strict=True):
        for link in links(example):
            low, high = sorted((root(name), root(first_with.setdefault(link, name))))
            if low != high:
                parent[high] = low
    groups = defaultdict(list)
    for example, name in zip(examples, names, strict=True):
        groups[root(name)].append(example)
    return groups
