"""Accounts for every assistant turn of a log: it is an example, or it is left out for a reason."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from grpo_recipes.chat.forms import calling
from grpo_recipes.core.errors import InputError
from grpo_recipes.core.example import Dropped, Example, Note
from grpo_recipes.core.messages import FunctionCall, Message
from grpo_recipes.data.beginnings import beginnings
from grpo_recipes.data.collecting import Withdrawn
from grpo_recipes.data.files.row import Cells
from grpo_recipes.data.gold_calls import BREAKS_SCHEMA, UNLISTED
from grpo_recipes.data.parsing.cells import ends_with_reply
from grpo_recipes.data.parsing.values import BadRow
from grpo_recipes.data.turns import FAILED, UNFINISHED
from grpo_recipes.system.text import visible

MARKED = "marked as context, or before the first request"
UNREADABLE = "unreadable call (the turns before it are kept)"


@dataclass(frozen=True)
class ContextTurn(Dropped):
    """An assistant's turn that is no example. It does not make its row bad, since every log has mistakes.

    `cause` says what is wrong with its call. A turn that was answered with an error has its `failure_key`,
    and a reply that was cut off its `cut_key`.
    """

    cause: str | None = None
    failure_key: bytes | None = None
    cut_key: bytes | None = None


def turn_key(earlier: Sequence[Message], calls: list[FunctionCall]) -> bytes:
    """It is the same in each row that repeats the turn."""
    return beginnings([*earlier, calling(calls)])[-1]


def turns_note(conversations: int, calls: int, replies: int, dropped: int, marked: int) -> Note:
    counts = [f"{calls} kept as calls", f"{replies} kept as replies", f"{dropped} dropped"]
    if marked:
        counts.append(f"{marked} {MARKED}")
    total = calls + replies + dropped + marked
    return Note(f"{total} assistant turns in {conversations} conversations: {', '.join(counts)}")


class TurnCounts:
    def __init__(self) -> None:
        self._conversations = 0
        self._calls = 0
        self._replies = 0
        self._left_out: Counter[str] = Counter()
        self._first_causes: dict[str, str] = {}
        # A log of requests has a call in one row, and its result only in the next, which may be anywhere in the file.
        self._unanswered: dict[bytes, list[str]] = defaultdict(list)
        self._failed: set[bytes] = set()

    def count(self, row_id: str, row: Cells, items: Iterable[Example | Dropped]) -> Iterator[Example | Dropped]:
        """Passes a row's items on. Turns that the file marks as context are not dropped, since they were never gold."""
        last = None
        try:
            for item in items:
                if item.id != row_id:
                    self._count_turn(item)
                    last = item
                if not (isinstance(item, Dropped) and item.reason == MARKED):
                    yield item
        except BadRow as error:
            if error.reason == UNREADABLE:
                self._left_out[UNREADABLE] += 1
                self._conversations += 1
            raise
        if last:
            self._conversations += 1
        if isinstance(last, Example) and last.answer and ends_with_reply(row):
            self._unanswered[turn_key(last.messages, last.answer)].append(last.id)

    def report(self, cut_replies: Sequence[str]) -> Iterator[Dropped | Note]:
        """`cut_replies` are the ids of examples that another row has shown to be cut off."""
        self._refuse_wrong_tools()
        withdrawn = [name for key, names in self._unanswered.items() if key in self._failed for name in names]
        yield from (Withdrawn(name, FAILED) for name in withdrawn)
        yield from (Withdrawn(name, UNFINISHED) for name in cut_replies)
        if not self._conversations:
            return
        marked = self._left_out[MARKED]
        dropped = self._left_out.total() - marked + len(withdrawn) + len(cut_replies)
        calls, replies = self._calls - len(withdrawn), self._replies - len(cut_replies)
        yield turns_note(self._conversations, calls, replies, dropped, marked)
        yield from map(Note, self._first_causes.values())

    def _count_turn(self, item: Example | Dropped) -> None:
        if isinstance(item, Dropped):
            self._left_out[item.reason] += 1
        elif item.answer:
            self._calls += 1
        else:
            self._replies += 1
        if isinstance(item, ContextTurn) and item.cause:
            self._first_causes.setdefault(item.reason, visible(f"{item.reason}, first in {item.id}: {item.cause}"))
        if isinstance(item, ContextTurn) and item.failure_key:
            self._failed.add(item.failure_key)

    def _refuse_wrong_tools(self) -> None:
        """Otherwise a wrong list of tools would leave only the replies, and teach the model never to call."""
        misfits = self._left_out[BREAKS_SCHEMA] + self._left_out[UNLISTED]
        if misfits > self._calls:
            raise InputError(
                f"dataset: {misfits} turns have calls that do not fit the tools, and only {self._calls} are sound. "
                "Give the tools that the agent had, in a `tools` column or as dataset.tools=FILE.",
                *self._first_causes.values(),
            )
