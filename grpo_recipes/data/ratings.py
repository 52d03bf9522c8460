"""Lets a conversation's rating cover its records that have none, in a log with a record for each call to the model."""

import functools
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from grpo_recipes.data.beginnings import beginnings
from grpo_recipes.data.columns.where import Values
from grpo_recipes.data.files.row import Cells
from grpo_recipes.data.parsing.values import is_empty
from grpo_recipes.data.repeats import session_of
from grpo_recipes.data.transcripts import sound_messages

# In a very small log, one conversation may have most of the rows.
_SURELY_ONE_SESSION = 20

# The values of several records, each once, by their repr.
_Distinct = dict[str, Values]


@dataclass(frozen=True)
class _Record:
    """`key` is that of all its messages, and `gaps` are the values that it lacks."""

    session: str
    key: bytes
    gaps: tuple[int, ...]


class Ratings:
    """It is given every row with what dataset.where reads there, and is then asked about each by its number."""

    def __init__(self) -> None:
        self._records: list[_Record] = []
        self._session_sizes: Counter[str] = Counter()
        self._of_session: dict[str, _Distinct] = defaultdict(dict)
        self._of_key: dict[bytes, _Distinct] = defaultdict(dict)
        self._next_keys: dict[bytes, set[bytes]] = defaultdict(set)
        self._previous_key: dict[bytes, bytes] = {}
        # A session may be long, and thousands of conversations may begin with the same greeting.
        self._lent_by_session = functools.cache(self._find_lent_by_session)
        self._lent_by_repeats = functools.cache(self._find_lent_by_repeats)
        self._agreed = functools.cache(self._find_agreed)

    def add(self, cells: Cells, values: Values) -> None:
        session = session_of(cells)
        if session:
            self._session_sizes[session] += 1
            self._of_session[session][repr(values)] = values
        last = b""
        for key in filter(None, dict.fromkeys(beginnings(sound_messages(cells)))):
            self._previous_key[key] = last
            self._next_keys[last].add(key)
            last = key
        if last:
            self._of_key[last][repr(values)] = values
        gaps = tuple(place for place, value in values.items() if is_empty(value))
        self._records.append(_Record(session, last, gaps))

    def lent_to(self, number: int) -> list[list[Values]]:
        """For each conversation that the row belongs to, what its other records have in the row's gaps, if anything.

        Conversations that begin alike share their first records.
        """
        record = self._records[number]
        if not record.gaps:
            return []
        # An id that most of a log has names the application.
        is_common = self._session_sizes[record.session] > max(len(self._records) / 2, _SURELY_ONE_SESSION)
        has_session = bool(record.session) and not is_common
        if has_session and self._lent_by_session(record.session, record.gaps):
            return [self._lent_by_session(record.session, record.gaps)]
        return self._lent_by_repeats(record.key, record.gaps, has_session) if record.key else []

    def _find_lent_by_session(self, session: str, gaps: tuple[int, ...]) -> list[Values]:
        return _in_gaps(self._of_session[session].values(), gaps)

    def _find_lent_by_repeats(self, key: bytes, gaps: tuple[int, ...], has_session: bool) -> list[list[Values]]:
        known = [values for before in self._keys_before(key) for values in self._agreed(before, gaps)]
        # A copy may be the record itself, logged again with its rating, unless it is of another session.
        if not has_session:
            known += _in_gaps(self._of_key[key].values(), gaps)
        lent = (_in_gaps([*known, *later], gaps) for later in self._continuations(key))
        return list({repr(values): values for values in lent if values}.values())

    def _find_agreed(self, key: bytes, gaps: tuple[int, ...]) -> list[Values]:
        """Where records with the same messages differ, as greetings do, it is not known which one went on."""
        copies = [{place: values[place] for place in gaps} for values in self._of_key.get(key, {}).values()]
        return copies[:1] if all(copy == copies[0] for copy in copies) else []

    def _keys_before(self, key: bytes) -> Iterator[bytes]:
        while self._previous_key[key]:
            key = self._previous_key[key]
            yield key

    def _continuations(self, key: bytes) -> Iterator[Iterable[Values]]:
        """The values of the later records, for each way in which the log goes on from it."""
        waiting: list[tuple[bytes, _Distinct]] = [(key, {})]
        while waiting:
            key, found = waiting.pop()
            following = self._next_keys.get(key, ())
            waiting += [(next_key, found | self._of_key.get(next_key, {})) for next_key in following]
            if not following:
                yield found.values()


def _in_gaps(records: Iterable[Values], gaps: tuple[int, ...]) -> list[Values]:
    lent = ({place: values[place] for place in gaps if not is_empty(values.get(place))} for values in records)
    return list({repr(values): values for values in lent if values}.values())
