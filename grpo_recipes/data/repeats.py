"""A log with a record for each call to the model has one conversation in many rows, each with the earlier turns."""

import json
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from grpo_recipes.core.example import Dropped, Example, Placement
from grpo_recipes.core.messages import Message
from grpo_recipes.data.files.row import Cells, id_text
from grpo_recipes.data.parsing.cells import CONVERSATIONS, TOOLS, cell_of
from grpo_recipes.data.parsing.messages import calls_made, is_history, is_message_list, message_list, role_of

REPEATED = "a turn that an earlier row of the log has too"
_SESSIONS = ("conversation_id", "conversationid", "thread_id", "threadid", "session_id", "sessionid", "trace_id")


@dataclass(frozen=True)
class _Record:
    last_turn: int
    session: str
    examples: list[str]


class Records:
    """Gives each turn once, and says at the end which rows are one conversation. It keeps no texts."""

    def __init__(self) -> None:
        self._whole_rows: set[int] = set()
        self._beginnings: set[int] = set()
        self._turns: set[int] = set()
        # By a turn, the longest record that repeats it: its length and its id.
        self._continued_in: dict[int, tuple[int, str]] = {}
        self._rows: dict[str, _Record] = {}

    def without_repeats(
        self, row_id: str, row: Cells, items: Iterable[Example | Dropped]
    ) -> Iterator[Example | Dropped]:
        cell = cell_of(dict(row), *CONVERSATIONS)
        raw = message_list(cell, "the messages") if is_message_list(cell) else []
        is_exchange = any(map(is_history, raw))
        overlaps = bool(raw) and not is_exchange and self._overlaps(raw, cell_of(dict(row), *TOOLS))
        keys = [0]
        kept: list[str] = []
        for item in items:
            if not isinstance(item, Example) or item.id == row_id:
                yield item
                continue
            _extend(keys, item.messages)
            turn = _key(keys[-1], item.answer, item.demonstration[0]["content"] if item.demonstration else "")
            # The same request and reply with other tools, or sent under another system text, is another example.
            system = item.messages[0]["content"] if is_exchange else ""
            mark = hash((turn, system, *(tool["name"] for tool in item.tools)))
            if mark in self._turns and (is_exchange or overlaps):
                yield Dropped(item.id, REPEATED)
                continue
            self._turns.add(mark)
            kept.append(item.id)
            self._rows[row_id] = _Record(turn, id_text(cell_of(dict(row), *_SESSIONS) or ""), kept)
            yield item
        if kept and (is_exchange or overlaps):
            for key in keys:
                self._continued_in[key] = max(self._continued_in.get(key, (0, "")), (len(keys), row_id))

    def placements(self) -> Iterator[Placement]:
        counts = Counter(record.session for record in self._rows.values())
        # An id that most of a log has names the application, and would leave nothing to test on.
        sessions = {session for session, count in counts.items() if session and count <= len(self._rows) / 2}
        names = {}
        for row_id, record in self._rows.items():
            _, last = self._continued_in.get(record.last_turn, (0, row_id))
            session = self._rows[last].session
            names[row_id] = f"session {session}" if session in sessions else f"row {last}"
        sizes = Counter(names.values())
        for row_id, record in self._rows.items():
            if sizes[names[row_id]] > 1:
                yield from (Placement(name, conversation=names[row_id]) for name in record.examples)

    def _overlaps(self, raw: Sequence[object], tools: object) -> bool:
        """Whether the row goes on from an earlier one, or an earlier one from it. The system text may have the time."""
        keys = [hash(repr(tools))]
        for message in raw:
            if role_of(message) != "system":
                keys.append(hash((keys[-1], repr(message))))
        whole = keys.pop()
        overlaps = whole in self._beginnings or not self._whole_rows.isdisjoint(keys[1:])
        self._whole_rows.add(whole)
        self._beginnings.update(keys)
        return overlaps


def _extend(keys: list[int], messages: Sequence[Message]) -> None:
    """There is a key for each beginning of the messages. Those of the row's earlier examples are there already."""
    for message in messages[len(keys) - 1 :]:
        is_system = message["role"] == "system"
        keys.append(keys[-1] if is_system else _key(keys[-1], calls_made(message), message["content"]))


def _key(before: int, calls: object, words: str) -> int:
    """Clients drop the words beside a call when they send it back."""
    return hash((before, json.dumps(calls, sort_keys=True) if calls else words.strip()))
