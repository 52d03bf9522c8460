"""The held-out rows with their answers, as a run's page and eval_samples.csv show them."""

import json
from collections import Counter
from typing import Final

from pydantic import JsonValue

from grpo_recipes.core.conversation import LoggedCall, is_conversation, logged_writes
from grpo_recipes.core.example import last_request, portable_answer
from grpo_recipes.reports.record import Record
from grpo_recipes.store.results import Sample, SampledCompletion

_SHOWN = 25
_SHOWN_UNCHANGED = 5
_SIDES: Final = ("before", "after")


def mistakes(samples: list[Sample]) -> dict[str, dict[str, int]]:
    """By kind, then by side."""
    counts: dict[str, Counter[str]] = {}
    total: Counter[str] = Counter()
    for side in _SIDES:
        if samples and samples[0][side]:
            answers = [sample[side] for sample in samples]
            counts[side] = Counter(one["mistake"] or "wrong" for one in answers if one and not one["correct"])
            total += counts[side]
    return {kind.replace("_", " "): {side: counts[side][kind] for side in counts} for kind, _ in total.most_common()}


def sections(record: Record, samples: list[Sample]) -> list[dict[str, object]]:
    """All but the wrong rows, which have their filters."""
    groups = _by_reward(samples) if record.by_reward else _by_verdict(samples)
    found: list[dict[str, object]] = []
    for title, group in groups.items():
        if group:
            limit = _SHOWN_UNCHANGED if title.startswith(("Still", "Right")) else _SHOWN
            found.append({"title": title, "count": len(group), "samples": group[:limit]})
    return found


def table(record: Record) -> list[list[object]]:
    fields = ("completion", "reward") if record.by_reward else ("completion", "correct", "mistake")
    header = ["id", "split", "request", "expected", *(f"{side}_{name}" for side in _SIDES for name in fields)]
    rows: list[list[object]] = [[*header]]
    for sample in record.samples:
        answers = [dict(sample[side] or {}).get(name) for side in _SIDES for name in fields]
        rows.append([sample["id"], sample["split"], request(record, sample), _text(sample["answer"]), *answers])
    return rows


def _by_verdict(samples: list[Sample]) -> dict[str, list[Sample]]:
    titles = {False: "Fixed", True: "Still right", None: "Right"}
    groups: dict[str, list[Sample]] = {title: [] for title in titles.values()}
    for sample in samples:
        was_correct = sample["before"]["correct"] if sample["before"] else None
        if sample["after"]["correct"]:
            groups[titles[was_correct]].append(sample)
    return groups


def _by_reward(samples: list[Sample]) -> dict[str, list[Sample]]:
    """The largest changes come first, since that is where a reward that was fooled shows."""

    def change(sample: Sample) -> float:
        earlier = sample["before"]["reward"] if sample["before"] else None
        return (sample["after"]["reward"] or 0) - (earlier or 0)

    if samples and not samples[0]["before"]:
        return {"From the lowest reward up": sorted(samples, key=change)}
    ordered = sorted(samples, key=lambda sample: -abs(change(sample)))
    return {
        "Higher": [sample for sample in ordered if change(sample) > 0],
        "Lower": [sample for sample in ordered if change(sample) < 0],
        "Still the same": [sample for sample in ordered if not change(sample)],
    }


def request(record: Record, sample: Sample) -> str:
    example = record.examples.get((sample["split"], sample["id"]))
    if example and last_request(example):
        return last_request(example)
    return sample["prompt"]


def expected(record: Record, sample: Sample) -> str:
    """Where no call is right, the logged words say more than an empty list."""
    example = record.examples.get((sample["split"], sample["id"]))
    if example and example.answer == [] and example.demonstration:
        return example.demonstration[-1]["content"]
    if example and is_conversation(example.answer):
        return "\n".join(map(_logged_write, logged_writes(example.answer))) or "No write."
    return _text(sample["answer"])


def with_copies(completions: list[SampledCompletion]) -> list[tuple[SampledCompletion, int]]:
    """A trained model repeats itself, so a group shows each completion once, with how often it came."""
    return [(each, completions.count(each)) for n, each in enumerate(completions) if each not in completions[:n]]


def _logged_write(call: LoggedCall) -> str:
    return f"After the user's turn {call['user_turn'] + 1}: {call['name']} {_text(call['arguments'])}"


def _text(answer: JsonValue) -> str:
    return answer if isinstance(answer, str) else json.dumps(portable_answer(answer), ensure_ascii=False)
