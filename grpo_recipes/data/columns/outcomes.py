"""Finds the columns that say how a logged answer turned out, so that failed ones do not become gold in silence."""

import functools
import json
import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator
from dataclasses import dataclass

from grpo_recipes.data.columns.where import as_value, unpacked
from grpo_recipes.data.files.row import Row, column_name
from grpo_recipes.data.parsing.cells import CONVERSATIONS
from grpo_recipes.system.personal import Masker
from grpo_recipes.system.secrets import redact
from grpo_recipes.system.text import visible

_OUTCOME = re.compile(
    r"(^|_)(rewards?|scores?|ratings?|rated|stars|feedbacks?|thumbs?(_up|_down)?|(up|down)?vote[sd]?|(dis)?liked|csat|"
    r"nps|satisf\w+|helpful(ness)?|outcome|verdict|grade|quality|success(ful)?|succeeded|passed|(re)?solved|"
    r"correct(ness)?|failed|escalated|flagged)(_value|_stats|_type|_label|_status)?$"
)
# These have other uses too, and mark an outcome only where a value says so.
_PERHAPS = re.compile(r"(^|_)(status|state|result|resolution|label|reaction|sentiment|review|evaluation|tags?|ok)$")
# For these, it is true that means a failure.
_NEGATIVE = re.compile(r"(^|_)(failed|escalated|flagged|disliked|thumbs?_down|downvote[sd]?)$")
_ERROR = re.compile(r"((has|had|is)_)?error")
# A preference's scores are those of two replies, of which only the better is read.
_OF_A_PREFERENCE = re.compile(r"chosen|rejected")
_ABOUT_THE_ROW = re.compile(r"(^|_)(meta|metadata|info|extra|properties|attributes|annotations?|labels|evals?)$")
_THE_VALUE = ("value", "avg", "mean", "type", "label", "overall")
_THUMBS_DOWN = re.compile(r"thumbs?[ _-]?down|👎.?|downvoted?|disliked?")
_BAD = re.compile(r"bad|poor|negative|down|fail(ed|ure)?|error|wrong|incorrect|un(resolved|successful|helpful)")
_GOOD = re.compile(r"thumbs?[ _-]?up|👍.?|good|positive|up|ok|pass(ed)?|success(ful)?|resolved|correct|completed?")
# The advice is a line to paste into a shell, which must not act on a file's text.
_SHELL_SIGNS = re.compile(r"""[$`!'"\\]""")
_DEEPEST = 4
_MOST_VALUES = 100


@dataclass(frozen=True)
class _Place:
    """`steps` lead from the row to a value, with `[]` for a list. `name` is the step that says what the value is."""

    steps: tuple[str, ...]
    name: str = ""

    @property
    def path(self) -> str:
        return ".".join(map(_step, self.steps)).replace(".[]", "[]")


class Outcomes:
    def __init__(self) -> None:
        self._values: dict[_Place, Counter[object]] = defaultdict(Counter)
        self._last: Row | None = None
        self._rows = 0

    def record(self, row: Row, read: Collection[str]) -> None:
        """For a row with a logged answer. The columns that were `read` are part of its task."""
        if row is self._last:
            return
        self._last = row
        self._rows += 1
        for (name, cell), spelling in zip(row.values.items(), row.spellings or row.values, strict=False):
            if name in CONVERSATIONS:
                found = _in_messages(name, cell)
            elif name not in read or _ABOUT_THE_ROW.search(name):
                found = _outcomes(_Place(()), spelling if spelling.isidentifier() else name, cell)
            else:
                continue
            for place, value in found:
                counts = self._values[place]
                if len(counts) < _MOST_VALUES or value in counts or _is_bad(place, value):
                    counts[value] += 1

    def problems(self, used: Collection[str], ignored: Collection[str]) -> Iterator[str]:
        """`used` are the names that dataset.where or a reward goes by."""
        told = set()
        for place, counts in self._values.items():
            names = [column_name(step) for step in place.steps if step != "[]"]
            name = column_name(place.name)
            prefixes = {".".join(names[:end]) for end in range(1, len(names) + 1)}
            if name in used or name in told or not {name, *prefixes}.isdisjoint(ignored):
                continue
            if _tells_rows_apart(place, counts, self._rows):
                told.add(name)
                yield _problem(place, counts)


def _in_messages(column: str, cell: object) -> Iterator[tuple[_Place, object]]:
    messages = unpacked(cell)
    for message in messages if isinstance(messages, list) else ():
        for key in message if isinstance(message, dict) else ():
            if _OUTCOME.search(_words(key)) or key == "metadata":
                yield from _outcomes(_Place((column, "[]")), key, message[key])


def _outcomes(parent: _Place, key: str, cell: object) -> Iterator[tuple[_Place, object]]:
    words = _words(key)
    if _OF_A_PREFERENCE.search(words) or len(parent.steps) > _DEEPEST:
        return
    is_outcome = bool(_OUTCOME.search(words))
    place = _Place((*parent.steps, key), parent.name or (key if is_outcome else ""))
    if place.name or _ABOUT_THE_ROW.search(words) or _PERHAPS.search(words):
        cell = unpacked(cell)
    elif isinstance(cell, dict | list) and not _ERROR.fullmatch(words):
        return
    if _ERROR.fullmatch(words):
        yield _Place(place.steps, key), bool(as_value(cell))
        return
    if isinstance(cell, list):
        place = _Place((*place.steps, "[]"), place.name)
    for item in cell if isinstance(cell, list) else [cell]:
        if isinstance(item, dict):
            for inner, value in item.items():
                yield from _outcomes(place, str(inner), value)
        elif _is_a_value(place, words, item):
            yield _Place(place.steps, place.name or key), as_value(item)


def _is_a_value(place: _Place, words: str, cell: object) -> bool:
    if not isinstance(cell, str | int | float) or as_value(cell) is None:
        return False
    # A trace's scores have whatever names their owner gave them.
    if place.steps[0] == "scores" and len(place.steps) == 2:
        return True
    if _OUTCOME.search(words) or _PERHAPS.search(words) or (place.name and words in _THE_VALUE):
        return True
    return bool(_THUMBS_DOWN.fullmatch(str(cell).strip().lower()))


@functools.lru_cache(maxsize=1024)
def _words(key: object) -> str:
    return column_name(re.sub(r"(?<=[a-z])(?=[A-Z])|\.", "_", str(key)))


def _is_bad(place: _Place, value: object) -> bool:
    name = _words(place.steps[-1] if isinstance(value, bool) else place.name)
    if _NEGATIVE.search(name) or _ERROR.fullmatch(name):
        return bool(value)
    text = str(value).strip().lower()
    if _THUMBS_DOWN.fullmatch(text) or _BAD.fullmatch(text):
        return True
    if not _OUTCOME.search(name):
        return value is False
    return isinstance(value, int | float) and value <= 0


def _tells_rows_apart(place: _Place, counts: Counter[object], rows: int) -> bool:
    is_outcome = bool(_OUTCOME.search(_words(place.name)))
    # A flag that is off in every row is a setting, unless its name says that every row failed.
    if not is_outcome and list(counts) == [False] and counts[False] >= rows:
        return False
    if any(_is_bad(place, value) for value in counts):
        return True
    all_good = all(_GOOD.fullmatch(str(value).strip().lower()) for value in counts)
    return is_outcome and len(counts) > 1 and not all_good


def _problem(place: _Place, counts: Counter[object]) -> str:
    values = ", ".join(f"{count} times {_literal(value):.40}" for value, count in counts.most_common(5))
    where = f"dataset.where={_condition(place, counts)}".replace('"', '\\"')
    name = _SHELL_SIGNS.sub("?", column_name(place.name))
    text = (
        f"dataset: {place.path} marks an outcome or a rating ({values}), and the bad rows would be learned too. Keep "
        f"the good ones, as with \"{where}\", or add 'dataset.ignore_columns=[{name}]' to learn all."
    )
    return visible(redact(Masker().mask(text)))


def _condition(place: _Place, counts: Counter[object]) -> str:
    """One that keeps the rows which nobody rated, as most are."""
    path = place.path
    bad = [value for value in counts if _is_bad(place, value)]
    numbers = [value for value in counts if isinstance(value, int | float) and not isinstance(value, bool)]
    is_negative = bool(bad) and (bad[0] is True or _NEGATIVE.search(_words(place.name)))
    if "[]" in path:
        worst = next(iter([*bad, *sorted(numbers), *counts]))
        return f"contains({path}, {_literal(worst)}) == false"
    if is_negative:
        return f"({path} || false) == false"
    if len(numbers) > 2 or (numbers and not bad):
        middle = (min(numbers) + max(numbers)) / 2
        return f"{path} > {middle:g} || {path} == null"
    if bad:
        return " && ".join(f"{path} != {_literal(value)}" for value in bad[:5])
    return f"{path} == {_literal(counts.most_common(1)[0][0])}"


def _step(key: str) -> str:
    if re.fullmatch(r"\[\]|[a-zA-Z_]\w*", key, re.ASCII):
        return key
    return f'"{_SHELL_SIGNS.sub("?", key)}"'


def _literal(value: object) -> str:
    if isinstance(value, str):
        return f"'{_SHELL_SIGNS.sub('?', value[:60])}'"
    return json.dumps(value)
