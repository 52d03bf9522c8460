"""Finds the examples that belong together, so that they stay on one side of a split and count once in a test."""

import hashlib
import itertools
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from types import MappingProxyType

from grpo_recipes.core.conversation import is_conversation
from grpo_recipes.core.example import Example

# An opening that conversations go on from in this many ways is a greeting, such as "Hi", and tells them not apart.
_GREETING_WAYS = 3
_DEEPEST = 6


def first_request(example: Example) -> str:
    return openings(example)[0]


def openings(example: Example) -> list[str]:
    """The first request, then the first two, and so on, whatever their case or spacing."""
    shown = (message["content"] for message in example.messages if message["role"] == "user")
    later = [turn["content"] for turn in example.user_turns] if is_conversation(example.answer) else []
    requests = itertools.islice(itertools.chain(shown, later), _DEEPEST)
    plain = [" ".join(text.casefold().split()) for text in list(requests) or [example.messages[0]["content"]]]
    plain[0] += example.scenario
    return ["\n".join(plain[:count]) for count in range(1, len(plain) + 1)]


def families(examples: Sequence[Example], conversations: Mapping[str, str] = MappingProxyType({})) -> list[str]:
    """For each example, its conversation's opening, up to the first request that is more than a greeting.

    `conversations` names, by their ids, the conversation of examples that came from rows of their own.
    """
    own = [openings(example) for example in examples]
    # The early turns of a conversation do not show yet how it goes on, but their ids say where they belong.
    rows = [conversations.get(example.id) or example.id.rpartition("#")[0] for example in examples]
    keys = [(row or number, own[number][0]) for number, row in enumerate(rows)]
    longest: dict[object, list[str]] = {}
    for key, found in zip(keys, own, strict=True):
        longest[key] = max(longest.get(key, found), found, key=len)
    ways = defaultdict(set)
    for found in longest.values():
        for opening, longer in itertools.pairwise(found):
            ways[opening].add(longer)
    names = [next((o for o in longest[key] if len(ways.get(o, ())) < _GREETING_WAYS), longest[key][-1]) for key in keys]
    return _with_variants_joined(examples, names)


def _with_variants_joined(examples: Sequence[Example], names: list[str]) -> list[str]:
    """The wordings of one synthesized task are one family, which is named after the shortest."""
    variants = defaultdict(list)
    for example, name in zip(examples, names, strict=True):
        if example.synthesized_task:
            variants[example.synthesized_task].append(name)
    joined: dict[str, str] = {}
    for wordings in variants.values():
        joined |= dict.fromkeys(wordings, min(sorted(wordings), key=len))
    return [joined.get(name, name) for name in names]


def fingerprint(opening: str) -> str:
    return hashlib.sha256(opening.encode(errors="replace")).hexdigest()[:12]


def fingerprints(examples: Iterable[Example]) -> set[str]:
    """They tell whether a family is among these examples, without holding their text."""
    return {fingerprint(opening) for example in examples for opening in openings(example)}
