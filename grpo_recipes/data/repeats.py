"""A log with a record for each call to the model has one conversation in many rows, each with the earlier turns."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from grpo_recipes.chat.forms import calling
from grpo_recipes.core.example import Dropped, Example, Placement
from grpo_recipes.core.messages import Message
from grpo_recipes.data.beginnings import beginnings
from grpo_recipes.data.files.row import Cells, Row, id_text
from grpo_recipes.data.parsing.cells import CONVERSATIONS, TOOLS, cell_of
from grpo_recipes.data.parsing.messages import is_history, is_message_list, message_list, read_messages
from grpo_recipes.data.parsing.values import unpacked
from grpo_recipes.data.turn_counts import ContextTurn

REPEATED = "a turn that an earlier row of the log has too"
_SESSIONS = ("conversation_id", "conversationid", "thread_id", "threadid", "session_id", "sessionid", "trace_id")


def session_of(row: Cells) -> str:
    """The id of the row's conversation, or an empty text."""
    metadata = Row.of("", unpacked(dict.get(row, "metadata"))).values
    return id_text(cell_of(metadata | row, *_SESSIONS) or "").strip()


@dataclass(frozen=True)
class _Record:
    last_turn: bytes
    session: str
    examples: list[str]


class Records:
    """Gives each turn once, and says at the end which rows are one conversation. It keeps no texts."""

    def __init__(self) -> None:
        self._whole_rows: set[bytes] = set()
        self._beginnings: set[bytes] = set()
        self._turns: set[int] = set()
        # By a turn, the longest record that repeats it: its length and its id.
        self._continued_in: dict[bytes, tuple[int, str]] = {}
        self._rows: dict[str, _Record] = {}
        self._replies: dict[bytes, list[str]] = defaultdict(list)
        self._cut: set[bytes] = set()

    def without_repeats(
        self, row_id: str, row: Cells, items: Iterable[Example | Dropped]
    ) -> Iterator[Example | Dropped]:
        cell = cell_of(dict(row), *CONVERSATIONS)
        raw = message_list(cell, "the messages") if is_message_list(cell) else []
        is_exchange = any(map(is_history, raw))
        overlaps = bool(raw) and not is_exchange and self._overlaps(raw, cell_of(dict(row), *TOOLS))
        keys = [b""]
        kept: list[str] = []
        for item in items:
            if isinstance(item, ContextTurn) and item.cut_key:
                self._cut.add(item.cut_key)
            if not isinstance(item, Example) or item.id == row_id:
                yield item
                continue
            # The keys of the row's earlier examples are there already.
            keys += beginnings(item.messages[len(keys) - 1 :], keys[-1])
            (turn,) = beginnings([_gold_turn(item)], keys[-1])
            # The same request and reply with other tools, or sent under another system text, is another example.
            system = item.messages[0]["content"] if is_exchange else ""
            mark = hash((turn, system, *(tool["name"] for tool in item.tools)))
            if mark in self._turns and (is_exchange or overlaps):
                yield Dropped(item.id, REPEATED)
                continue
            self._turns.add(mark)
            kept.append(item.id)
            if not item.answer:
                self._replies[turn].append(item.id)
            self._rows[row_id] = _Record(turn, session_of(row), kept)
            yield item
        if kept and (is_exchange or overlaps):
            for key in filter(None, keys):
                self._continued_in[key] = max(self._continued_in.get(key, (0, "")), (len(keys), row_id))

    def add_whole(self, row_id: str, row: Cells) -> None:
        """For a row that is one example, and may have others in its session."""
        self._rows[row_id] = _Record(b"", session_of(row), [row_id])

    def cut_replies(self) -> list[str]:
        """Only the record of a reply itself says that the vendor cut it off, and later ones repeat it unmarked."""
        return [name for turn, names in self._replies.items() if turn in self._cut for name in names]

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
        """Whether the row goes on from an earlier one with the same tools, or an earlier one from it."""
        said = [message for message in read_messages(raw, "the messages") if message["role"] != "system"]
        if not said:
            return False
        keys = beginnings(said, repr(tools).encode())
        whole = keys.pop()
        overlaps = whole in self._beginnings or not self._whole_rows.isdisjoint(keys)
        self._whole_rows.add(whole)
        self._beginnings.update(keys)
        return overlaps


def _gold_turn(example: Example) -> Message:
    return example.demonstration[0] if example.demonstration else calling(example.answer)
