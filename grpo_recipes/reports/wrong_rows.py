"""The test rows that the model gets wrong, and what a reader can filter them by."""

import itertools
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from grpo_recipes.chat.calls import parse_reply
from grpo_recipes.chat.forms import calls_in
from grpo_recipes.core.conversation import good_calls, is_conversation
from grpo_recipes.core.example import Example
from grpo_recipes.reports.record import Record
from grpo_recipes.rewards.tool_call.expected import expected_calls
from grpo_recipes.store.results import Answer, Sample

MOST_SHOWN = 300
NO_CALL = "(no call)"


@dataclass(frozen=True)
class Filter:
    """`counts` has the number of wrong rows for each choice, the commonest first."""

    title: str
    counts: dict[str, int]


@dataclass(frozen=True)
class WrongRow:
    """Each of the `marks` names a filter and one of its choices by their numbers, as in `f0-2`.

    So the page's style can filter without a script, and no text of a row or a model becomes part of that style.
    """

    sample: Sample
    marks: list[str]


@dataclass(frozen=True)
class WrongRows:
    count: int
    filters: list[Filter]
    shown: list[WrongRow]


def wrong_rows(record: Record, samples: Sequence[Sample]) -> WrongRows:
    wrong = [sample for sample in samples if not sample["after"]["correct"]]
    wrong.sort(key=lambda sample: not _was_right(sample))
    labels = [_labels(record, sample) for sample in wrong]
    filters: list[Filter] = []
    marks: list[list[str]] = [[] for _ in wrong]
    for title in labels[0] if labels else ():
        counts = dict(Counter(label for row in labels for label in row[title]).most_common())
        if not counts:
            continue
        numbers = {label: number for number, label in enumerate(counts)}
        for row, own in zip(labels, marks, strict=True):
            own += [f"f{len(filters)}-{numbers[label]}" for label in row[title]]
        filters.append(Filter(title, counts))
    return WrongRows(len(wrong), filters, [WrongRow(wrong[place], marks[place]) for place in _of_every_kind(marks)])


def _of_every_kind(marks: Sequence[list[str]]) -> list[int]:
    """Where not all rows fit, the kinds take turns, so that a rare one can still be found."""
    kinds = defaultdict(list)
    for place, own in enumerate(marks):
        kinds[tuple(own)].append(place)
    places = [place for turn in itertools.zip_longest(*kinds.values()) for place in turn if place is not None]
    return sorted(places[:MOST_SHOWN])


def _was_right(sample: Sample) -> bool:
    return bool(sample["before"] and sample["before"]["correct"])


def _labels(record: Record, sample: Sample) -> dict[str, list[str]]:
    example = record.examples.get((sample["split"], sample["id"]))
    expected: list[str] = []
    called: list[str] = []
    if example and example.tools:
        expected = _expected_tools(example)
        called = _called_tools(record, example, sample["after"]) or [NO_CALL]
    change = []
    if sample["before"]:
        change = ["broken" if _was_right(sample) else "still wrong"]
    return {
        "Expected tool": sorted(set(expected)),
        "Called tool": sorted(set(called)),
        "Mistake": [(sample["after"]["mistake"] or "wrong").replace("_", " ")],
        "Change": change,
    }


def _expected_tools(example: Example) -> list[str]:
    if is_conversation(example.answer):
        return [call["name"] for call in good_calls(example.answer)] or [NO_CALL]
    calls = expected_calls(example)
    if calls is not None:
        return [expected.call.name for expected in calls] or [NO_CALL]
    return [call["name"] for message in example.demonstration for call in calls_in(message)]


def _called_tools(record: Record, example: Example, answer: Answer) -> list[str]:
    if "episode" in answer:
        return [call["name"] or "(refused call)" for call in answer["episode"]["calls"]]
    reply = parse_reply(answer["completion"], record.run.reward.call_syntax, example.tools)
    return [call.name for call in reply.calls]
