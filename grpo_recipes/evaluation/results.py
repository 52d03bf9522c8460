"""Writes eval.json and eval_samples.jsonl from the judged answers of both models."""

from collections.abc import Sequence
from typing import Any

from grpo_recipes.core.example import RenderedExample
from grpo_recipes.evaluation.statistics import paired_gain, wilson_interval
from grpo_recipes.store.files import write_json, write_lines
from grpo_recipes.store.folder import RunFolder

Answer = dict[str, Any]


def write_results(
    folder: RunFolder,
    held_out: dict[str, list[RenderedExample]],
    before: Sequence[Answer] | None,
    after: Sequence[Answer],
    best_step: int | None = None,
) -> None:
    """The answers follow the order of `held_out`. With no `before`, there is no gain."""
    rows = [(split, row) for split, members in held_out.items() for row in members]
    earlier: Sequence[Answer | None] = before or [None] * len(rows)
    samples = [
        {
            "id": row.example.id,
            "split": split,
            "prompt": row.prompt,
            "answer": row.example.answer,
            "before": b,
            "after": a,
        }
        for (split, row), b, a in zip(rows, earlier, after, strict=True)
    ]
    summaries = {split: _summary([sample for sample in samples if sample["split"] == split]) for split in held_out}
    write_lines(folder.samples, samples)
    write_json(folder.evaluation, summaries.pop("test") | summaries | {"best_step": best_step})


def _summary(samples: Sequence[dict[str, Any]]) -> dict[str, Any]:
    after = accuracy_of([sample["after"] for sample in samples])
    if samples[0]["before"] is None:
        return {"n": len(samples), "before": None, "after": after, "gain": None}
    before = accuracy_of([sample["before"] for sample in samples])
    gain = paired_gain(*([sample[side]["correct"] for sample in samples] for side in ("before", "after")))
    gain["format_only"] = gain["value"] - (after["lenient_accuracy"] - before["lenient_accuracy"])
    return {"n": len(samples), "before": before, "after": after, "gain": gain}


def accuracy_of(answers: Sequence[Answer]) -> dict[str, float]:
    correct = sum(answer["correct"] for answer in answers)
    low, high = wilson_interval(correct, len(answers))
    lenient = sum(answer["lenient"] for answer in answers)
    return {"accuracy": correct / len(answers), "low": low, "high": high, "lenient_accuracy": lenient / len(answers)}
