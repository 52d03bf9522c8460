"""The rows on which earlier runs tested a model. A run that continues the model tests on them again."""

import itertools
from collections.abc import Sequence
from dataclasses import replace

from grpo_recipes.core.example import Example
from grpo_recipes.data.families import families, fingerprint, openings


def carry_over(latest: Sequence[Example], older: Sequence[Example], most_older: int) -> list[Example]:
    """The last run's test rows, and a sample of those that it had carried over itself.

    The sample follows a fixed hash, so that it stays an even draw from all the runs of a long chain.
    """
    repeated = repeats(latest, older)
    rest = [row for row in older if id(row) not in repeated]
    by_hash = sorted(zip(families(rest), rest, strict=True), key=lambda pair: fingerprint(pair[0]))
    return [*latest, *_with_free_ids([row for _, row in by_hash[:most_older]], latest)]


def repeats(tested: Sequence[Example], examples: Sequence[Example]) -> set[int]:
    """The addresses of the examples that belong to a tested conversation, whatever their ids are now."""
    if not tested:
        return set()
    # Two logs may number their conversations alike, and equal ids would join them.
    apart = [replace(row, id=f"\0{row.id}") for row in tested]
    names = families([*apart, *examples])
    conversations = set(names[: len(tested)])
    # In more data, an opening can turn out to be a mere greeting. The tested turn itself must still stay out.
    requests = {openings(row)[-1] for row in tested}
    named = zip(examples, names[len(tested) :], strict=True)
    return {id(row) for row, name in named if name in conversations or openings(row)[-1] in requests}


def conversation_id(example: Example) -> str:
    """The turns of a logged conversation have the ids CONVERSATION#TURN."""
    return example.id.rpartition("#")[0] or example.id


def _with_free_ids(rows: Sequence[Example], others: Sequence[Example]) -> list[Example]:
    own = dict.fromkeys(map(conversation_id, rows))
    taken = set(map(conversation_id, others))
    names = {}
    for name in own:
        if name in taken:
            candidates = (f"{name}~{number}" for number in itertools.count(2))
            names[name] = next(each for each in candidates if each not in taken and each not in own)
    renamed = []
    for row in rows:
        name = conversation_id(row)
        renamed.append(replace(row, id=names.get(name, name) + row.id.removeprefix(name)))
    return renamed
