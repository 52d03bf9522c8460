"""Checks what a dataset mapper yields, and sorts it into a collection."""

import json
import re
from collections.abc import Iterable, Iterator
from dataclasses import replace

from grpo_recipes.core.errors import InputError
from grpo_recipes.core.example import Collection, Dropped, Example, Item, Note, Placement


class Withdrawn(Dropped):
    """Takes back the example with this id, which a later row has shown to be wrong."""


def withdrawn_ids(collection: Collection) -> set[str]:
    return {row.id for row in collection.dropped if isinstance(row, Withdrawn)}


def collect(rows: Iterable[Item], source: str, max_bad_share: float = 1) -> Collection:
    found = Collection([], [])
    examples = list(sift(rows, found, source, max_bad_share))
    withdrawn = withdrawn_ids(found)
    found.examples.extend(example for example in examples if example.id not in withdrawn)
    return found


def sift(rows: Iterable[Item], rest: Collection, source: str, max_bad_share: float) -> Iterator[Example]:
    """Yields the examples as they are read, and puts all else into `rest`. It refuses a dataset only at its end.

    The caller must then leave out the examples of `withdrawn_ids(rest)`.
    """
    ids: set[str] = set()
    dropped = rest.dropped
    # Our own mappers check a row once, where this would check a conversation again for each of its turns.
    checked = source.startswith("grpo_recipes.data.")
    for number, row in enumerate(rows):
        if isinstance(row, Note):
            (rest.warnings if row.warns else rest.notes).append(row.text)
        elif isinstance(row, Placement):
            first = rest.placements.get(row.id, row)
            rest.placements[row.id] = replace(first, conversation=first.conversation or row.conversation)
        elif isinstance(row, Dropped):
            dropped.append(row)
        elif not checked and example_problem(row):
            raise InputError(f"dataset: item {number} of {source} {example_problem(row)}.")
        elif row.id in ids:
            dropped.append(Dropped(row.id, "repeated id", f"item {number} has the id {row.id!r} of an earlier one"))
        else:
            ids.add(row.id)
            yield row
    ids -= withdrawn_ids(rest)
    bad = [row.detail for row in dropped if row.detail]
    total = len(ids) + len(dropped)
    if not ids:
        counts = ", ".join(f"{count} {reason}" for reason, count in rest.dropped_by_reason().items())
        raise InputError(f"dataset: no usable rows ({counts or 'it is empty'}). Check dataset.path.", *bad[:3])
    if len(bad) > max_bad_share * total:
        raise InputError(
            f"dataset: {len(bad)} of {total} rows are bad, more than dataset.max_bad_share={max_bad_share:g}. "
            "Repair them, or raise it to go on without them.",
            *bad[:10],
        )


def example_problem(row: object) -> str | None:
    if not isinstance(row, Example):
        return f"is a {type(row).__name__}; yield grpo_recipes.Example or Dropped"
    if not isinstance(row.id, str):
        return "has an id that is not a string; use str(id)"
    if not (isinstance(row.messages, list) and row.messages and all(map(_is_message, row.messages))):
        return "needs messages that are a list of {role, content} with text in both"
    problem = demonstration_problem(row.demonstration)
    if problem:
        return f"has a demonstration that {problem}"
    if not (isinstance(row.user_turns, list) and all(map(_is_user_turn, row.user_turns))):
        return "needs user_turns that are a list of {content} with text, and optionally a list of `tools`"
    try:
        json.dumps(vars(row))
    except (TypeError, ValueError) as error:
        return f"must hold JSON values only, since it is stored with the run ({error})"
    return None


def demonstration_problem(messages: object) -> str | None:
    if not (isinstance(messages, list) and all(map(_is_message, messages))):
        return "must be a list of {role, content} with text in both"
    # Each reply but the last is followed by the results of its calls, or by the user's next turn.
    roles = "".join({"assistant": "a", "tool": "t", "user": "u"}.get(message["role"], "?") for message in messages)
    if not re.fullmatch("((a(t+|u))*a)?", roles):
        return "must begin and end with an assistant message, and have only tool results or a user's turn between those"
    return None


def _is_user_turn(turn: object) -> bool:
    return isinstance(turn, dict) and isinstance(turn.get("content"), str) and isinstance(turn.get("tools", []), list)


def _is_message(message: object) -> bool:
    return isinstance(message, dict) and all(isinstance(message.get(key), str) for key in ("role", "content"))
