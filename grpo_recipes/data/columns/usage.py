"""Reports how each column was used, and refuses to lose one that looks like part of the task."""

import json
import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from typing import Any

from grpo_recipes.core.errors import refuse
from grpo_recipes.core.example import Example, Note
from grpo_recipes.core.reward_needs import RewardNeeds
from grpo_recipes.data.columns.context import CONTEXT, OPTIONS
from grpo_recipes.data.columns.mapping import SPLIT_GROUP
from grpo_recipes.data.columns.outcomes import Outcomes
from grpo_recipes.data.columns.tracked import TrackedCells
from grpo_recipes.data.columns.usual import OTHER_NAMES
from grpo_recipes.data.columns.where import RowFilter
from grpo_recipes.data.files.row import Row, column_name
from grpo_recipes.data.parsing.cells import ANSWERS, CONVERSATIONS, REQUESTS, TOOLS, has_any
from grpo_recipes.data.parsing.values import is_blank
from grpo_recipes.system.secrets import redact
from grpo_recipes.system.text import visible

_PARTS = {
    **dict.fromkeys(CONTEXT, "context"),
    **dict.fromkeys(OPTIONS, "options"),
    **dict.fromkeys((*REQUESTS, "problem", "sql_prompt"), "the request"),
    **dict.fromkeys(CONVERSATIONS, "the conversation"),
    **dict.fromkeys((*ANSWERS, "target_arguments", "solution", "sql", "fields", "example"), "the answer"),
    **dict.fromkeys(TOOLS, "the tools"),
    **dict.fromkeys(("id", "uuid"), "the id"),
    SPLIT_GROUP: "the split's groups",
    "synthesized_by": "the teacher's name",
    "synthesized_task": "the split's groups",
    "system": "the system text",
    "demonstration": "the demonstration",
    "checked_only": "the mark of rows that are checked only",
}
# What a column's name suggests that it is, by the mapping that would use it.
_BY_NAME = {
    "options": re.compile(r"(^|_)(options?|choices?|candidates)(_|\d|$)"),
    "context": re.compile(r"(^|_)(context|passage|story|evidence|paragraph|document|history|starter)s?(_|\d|$)"),
}
_AN_ANSWER = re.compile(r"answer|label|correct|gold|truth|target|expected|result|call|api|tool|function")
_A_PICTURE = re.compile(r"(^|_)(image|audio|video|figure)s?(_?\d+)?$")
# These are about the row, or about its solution, however long they are.
_BESIDE_THE_TASK = re.compile(
    r"(^|_)(id|ids|index|type|kind|name|title|source|url|link|file|path|categor\w+|topic|domain|subject|level|tags?|"
    r"date|time\w*|length|len|count|score|notes?|comments?|remarks?|meta\w*|info|licen[cs]e|toks?|tokens|value|"
    r"rationale|explanations?|reason\w*|thoughts?|thinking|cot|steps|solutions?|equation|formula|program|code|sql|"
    r"answers?|responses?|outputs?|generations?|completions?|rejected|feedback|assessment|orig\w*|tests?)(_|\d|$)"
)
_PRIVATE = re.compile(r"header|authori[sz]ation|cookie|api_?key|secret|password|(^|_)token$")
_SAMPLE = 200
_WORDS_OF_PROSE = 6


@dataclass
class ColumnUsage:
    """Unless it `refuses`, it only reports. Columns that are `set_aside` were left out on purpose."""

    rewards: RewardNeeds
    refuses: bool = False
    set_aside: Collection[str] = ()
    where: RowFilter | None = None
    _outcomes: Outcomes = field(default_factory=Outcomes)
    _shapes: Counter[object] = field(default_factory=Counter)
    _spellings: dict[str, str] = field(default_factory=dict)
    _parts: dict[str, dict[str, None]] = field(default_factory=lambda: defaultdict(dict))
    _unused: dict[str, list[tuple[str, bool]]] = field(default_factory=lambda: defaultdict(list))
    _beside_conversations: set[str] = field(default_factory=set)
    _answered: Counter[bool] = field(default_factory=Counter)

    def record(self, row: Row, cells: TrackedCells, example: Example) -> None:
        """Rows with the same columns that were read in the same way are only sampled."""
        self._answered[example.answer is not None] += 1
        if _has_logged_answer(cells, example):
            self.record_outcomes(row, cells)
        shape = (row.spellings, frozenset(cells.read))
        self._shapes[shape] += 1
        if self._shapes[shape] > _SAMPLE:
            return
        self._spellings |= zip(row.values, row.spellings, strict=False)
        parts = self._parts_of(cells)
        shown = "\n".join(message["content"] for message in example.messages)
        is_conversation = not cells.read.isdisjoint(set(CONVERSATIONS) & cells.keys())
        # A prompt that was made for another trainer is whole as it is.
        is_whole = self.rewards.foreign and "prompt" in cells
        for name, cell in row.values.items():
            self._parts[name] |= dict.fromkeys(parts.get(name, ()))
            if name in parts or is_blank(cell) or cell in ([], {}) or is_whole:
                continue
            text = _as_text(cell)
            # Logs have much else beside a conversation, and an object named `context` is usually about the request.
            if is_conversation:
                if isinstance(cell, dict) or not (_BY_NAME["context"].search(name) and _is_prose(text)):
                    continue
                self._beside_conversations.add(name)
            self._unused[name].append((text, text in shown or example.messages[-1]["content"] in text))

    def record_outcomes(self, row: Row, cells: TrackedCells) -> None:
        """Also for a record whose own turn is left out, since its rating is that of the earlier records too."""
        if self.refuses:
            self._outcomes.record(row, self._parts_of(cells))

    def for_rewards(self, row: Row, cells: TrackedCells) -> dict[str, Any]:
        """Every column as the file has it, but for those that hold a conversation or may hold a secret."""
        chats = {name for name, parts in self._parts_of(cells).items() if "the conversation" in parts}
        kept = {
            spelling: cell
            for (name, cell), spelling in zip(row.values.items(), row.spellings, strict=False)
            if name not in chats and not _PRIVATE.search(name) and (name != "prompt" or isinstance(cell, str))
        }
        return json.loads(redact(json.dumps(kept, default=str)), parse_constant=lambda _: None)

    def report(self) -> Iterator[Note]:
        if self.where:
            yield from self.where.report()
        filtered_by = self.where.used if self.where else set()
        refuse(self._outcomes.problems({*filtered_by, *map(column_name, self.rewards.named)}, self.set_aside))
        doubts = list(self._doubts()) if self.refuses else []
        # A reward of the person's own may be what reads it.
        if not self.rewards.columns:
            refuse(doubts)
        yield from (Note(doubt, warns=True) for doubt in doubts)
        if self._answered[True] and self._answered[False]:
            yield Note(f"{self._answered[False]} of {self._answered.total()} rows have no answer.", warns=True)
        by_use = defaultdict(list)
        for name in self._parts:
            by_use[self._use_of(name)].append(self._spellings.get(name, name))
        if by_use:
            listed = sorted(by_use.items(), key=lambda pair: not pair[0].startswith("as "))
            yield Note(visible("columns: " + "; ".join(f"{', '.join(names)} {use}" for use, names in listed)))

    def _use_of(self, name: str) -> str:
        if self._parts[name]:
            return f"as {' and '.join(self._parts[name])}"
        if self.where and name in self.where.names:
            return "for dataset.where"
        if not self.rewards.columns or _PRIVATE.search(name):
            return "unused"
        return "only for the environment and the rewards" if self.rewards.environment else "only for the rewards"

    def _doubts(self) -> Iterator[str]:
        accounted_for = {*self.set_aside, *map(column_name, self.rewards.named)}
        if self.where:
            accounted_for |= self.where.names
        for name, cells in self._unused.items():
            doubt = None if name in accounted_for else self._doubt(name, cells)
            if doubt:
                yield doubt

    def _parts_of(self, cells: TrackedCells) -> dict[str, list[str]]:
        parts = defaultdict(list)
        for name in cells:
            if name in cells.read:
                for source in cells.sources_of(name):
                    parts[source].append(_part_played(name, cells))
        return parts

    def _doubt(self, name: str, cells: list[tuple[str, bool]]) -> str | None:
        new = [text for text, is_repeated in cells if not is_repeated]
        if 2 * len(new) < len(cells) or name in OTHER_NAMES:
            return None
        spelling = visible(self._spellings.get(name, name))
        ignore = f"'dataset.ignore_columns=[{name}]' to go on without it"
        if _A_PICTURE.search(name):
            return f"dataset: the column {spelling} seems to hold media, and only text is read. Add {ignore}."
        is_beside = _BESIDE_THE_TASK.search(name)
        part = next((part for part, pattern in _BY_NAME.items() if pattern.search(name) and not is_beside), None)
        if not self._answered[True] and not self.rewards.columns and _AN_ANSWER.search(name):
            return (
                f"dataset: it has no answers, and its columns are {visible(', '.join(self._parts))}. Map them, as in "
                f"dataset.columns.answer={name}, or add {ignore}."
            )
        is_prose = 2 * sum(map(_is_prose, new)) >= len(new)
        if part and name in self._beside_conversations:
            part = "system"
        if not (part or (is_prose and not is_beside and 2 * len(set(new)) > len(new))):
            return None
        return redact(
            f"dataset: the column {spelling} is not used, and looks like part of the task: {new[0]!r:.80}. Add "
            f"dataset.columns.{part or 'context'}={name} to use it, or {ignore}."
        )


def _has_logged_answer(cells: TrackedCells, example: Example) -> bool:
    """Calls, or a conversation's own turns. Beside a task with a known answer, a score says how hard it is."""
    if isinstance(example.answer, list):
        return True
    has_gold = example.answer is not None or bool(example.demonstration)
    return has_gold and has_any(cells, *CONVERSATIONS) and not has_any(cells, *ANSWERS, "solution")


def _part_played(name: str, cells: TrackedCells) -> str:
    if name == "text" and not cells.read & cells.keys() & {*REQUESTS, "problem"}:
        return "the request"
    return _PARTS.get(name, "part of the task")


def _is_prose(text: str) -> bool:
    return len(text.split()) >= _WORDS_OF_PROSE


def _as_text(cell: object) -> str:
    return cell.strip() if isinstance(cell, str) else str(cell)[:1000]
