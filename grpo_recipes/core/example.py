"""What every dataset mapper yields."""

import json
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from pydantic import JsonValue

from grpo_recipes.core.errors import InputError
from grpo_recipes.core.messages import Message, ToolSchema, UserTurn

_OPTIONAL = ("demonstration", "columns", "user_turns", "scenario")


@dataclass(frozen=True)
class Example:
    """One prompt and its hidden answer. `answer` is JSON of the task's own shape: for tool calling, `FunctionCall`s.

    `demonstration` has the replies that a supervised stage teaches, with any tool results between them. `columns` has
    the row's other columns, for the rewards. In an episode, each of the `user_turns` follows a reply in words.
    `scenario` tells apart rows with one request whose environments begin differently.
    """

    id: str
    messages: list[Message]
    tools: list[ToolSchema] = field(default_factory=list)
    answer: Any = None
    demonstration: list[Message] = field(default_factory=list)
    columns: dict[str, Any] = field(default_factory=dict)
    user_turns: list[UserTurn] = field(default_factory=list)
    scenario: str = ""


def example_json(example: Example) -> dict[str, Any]:
    return {key: value for key, value in vars(example).items() if value or key not in _OPTIONAL}


def demonstration_problem(messages: object) -> str | None:
    if not (isinstance(messages, list) and all(map(_is_message, messages))):
        return "must be a list of {role, content} with text in both"
    # Each reply but the last is followed by the results of its calls, or by the user's next turn.
    roles = "".join({"assistant": "a", "tool": "t", "user": "u"}.get(message["role"], "?") for message in messages)
    if not re.fullmatch("((a(t+|u))*a)?", roles):
        return "must begin and end with an assistant message, and have only tool results or a user's turn between those"
    return None


@dataclass(frozen=True)
class RenderedExample:
    """An example with the exact text that the model is given for it."""

    example: Example
    prompt: str


def answer_file(example: Example) -> str | None:
    """A file that the reward reads, such as a database. It travels with a remote job."""
    file = example.answer.get("file") if isinstance(example.answer, dict) else None
    return file if isinstance(file, str) else None


def portable_answer(answer: JsonValue) -> JsonValue:
    """Without the folder of its file, which differs from one machine to the next."""
    if isinstance(answer, dict) and isinstance(file := answer.get("file"), str):
        return answer | {"file": Path(file).name}
    return answer


@dataclass(frozen=True)
class Dropped:
    """A row that gives no example. Rows are counted by `reason`; `detail` marks a broken row and says where it is."""

    id: str
    reason: str
    detail: str | None = None


@dataclass(frozen=True)
class Note:
    """Something about the whole source that a person should know."""

    text: str
    warns: bool = False


@dataclass(frozen=True)
class Placement:
    """What a dataset knows about where an example belongs. Examples of one `group` stay on one side of the split."""

    id: str
    side: Literal["train", "held_out"] | None = None
    group: str | None = None


Item = Example | Dropped | Note | Placement


@dataclass(frozen=True)
class Collection:
    examples: list[Example]
    dropped: list[Dropped]
    notes: list[str] = field(default_factory=list, compare=False)
    warnings: list[str] = field(default_factory=list, compare=False)
    placements: dict[str, Placement] = field(default_factory=dict, compare=False)

    def dropped_by_reason(self) -> Counter[str]:
        return Counter(row.reason for row in self.dropped)


def collect(rows: Iterable[Item], source: str, max_bad_share: float = 1) -> Collection:
    found = Collection([], [])
    found.examples.extend(sift(rows, found, source, max_bad_share))
    return found


def sift(rows: Iterable[Item], rest: Collection, source: str, max_bad_share: float) -> Iterator[Example]:
    """Yields the examples as they are read, and puts all else into `rest`. It refuses a dataset only at its end."""
    ids, dropped = set[str](), rest.dropped
    # Our own mappers check a row once, where this would check a conversation again for each of its turns.
    checked = source.startswith("grpo_recipes.data.")
    for number, row in enumerate(rows):
        if isinstance(row, Note):
            (rest.warnings if row.warns else rest.notes).append(row.text)
        elif isinstance(row, Placement):
            rest.placements.setdefault(row.id, row)
        elif isinstance(row, Dropped):
            dropped.append(row)
        elif not checked and (problem := example_problem(row)):
            raise InputError(f"dataset: item {number} of {source} {problem}.")
        elif row.id in ids:
            dropped.append(Dropped(row.id, "repeated id", f"item {number} has the id {row.id!r} of an earlier one"))
        else:
            ids.add(row.id)
            yield row
    bad, total = [row.detail for row in dropped if row.detail], len(ids) + len(dropped)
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
    if problem := demonstration_problem(row.demonstration):
        return f"has a demonstration that {problem}"
    if not (isinstance(row.user_turns, list) and all(map(_is_user_turn, row.user_turns))):
        return "needs user_turns that are a list of {content} with text, and optionally a list of `tools`"
    try:
        json.dumps(vars(row))
    except (TypeError, ValueError) as error:
        return f"must hold JSON values only, since it is stored with the run ({error})"
    return None


def _is_user_turn(turn: object) -> bool:
    return isinstance(turn, dict) and isinstance(turn.get("content"), str) and isinstance(turn.get("tools", []), list)


def _is_message(message: object) -> bool:
    return isinstance(message, dict) and all(isinstance(message.get(key), str) for key in ("role", "content"))
