"""Writes eval.json and eval_samples.jsonl from the judged answers of both models."""

from collections.abc import Sequence

from grpo_recipes.core.example import RenderedExample
from grpo_recipes.evaluation.statistics import paired_gain, wilson_interval
from grpo_recipes.store.files import write_json, write_lines
from grpo_recipes.store.folder import RunFolder
from grpo_recipes.store.results import Accuracy, Answer, Sample, SplitResult, StageResult


def write_results(
    folder: RunFolder,
    held_out: dict[str, list[RenderedExample]],
    before: Sequence[Answer] | None,
    after: Sequence[Answer],
    best_step: int | None = None,
    stages: Sequence[StageResult] = (),
) -> None:
    """The answers follow the order of `held_out`. With no `before`, there is no gain."""
    rows = [(split, row) for split, members in held_out.items() for row in members]
    samples = [
        Sample(id=row.example.id, split=split, prompt=row.prompt, answer=row.example.answer, before=None, after=new)
        for (split, row), new in zip(rows, after, strict=True)
    ]
    for sample, old in zip(samples, before, strict=True) if before else ():
        sample["before"] = old
    summaries = {split: _summary([sample for sample in samples if sample["split"] == split]) for split in held_out}
    write_lines(folder.samples, samples)
    more = {"best_step": best_step, **({"stages": stages} if stages else {})}
    write_json(folder.evaluation, {**summaries.pop("test"), **summaries, **more})


def _summary(samples: Sequence[Sample]) -> SplitResult:
    old, new = [sample["before"] for sample in samples if sample["before"]], [sample["after"] for sample in samples]
    after = accuracy_of(new)
    if not old:
        return {"n": len(samples), "before": None, "after": after, "gain": None}
    before = accuracy_of(old)
    gain = paired_gain([answer["correct"] for answer in old], [answer["correct"] for answer in new])
    gain["format_only"] = gain["value"] - (after["lenient_accuracy"] - before["lenient_accuracy"])
    return {"n": len(samples), "before": before, "after": after, "gain": gain}


def accuracy_of(answers: Sequence[Answer]) -> Accuracy:
    correct = sum(answer["correct"] for answer in answers)
    low, high = wilson_interval(correct, len(answers))
    lenient = sum(answer["lenient"] for answer in answers)
    return {"accuracy": correct / len(answers), "low": low, "high": high, "lenient_accuracy": lenient / len(answers)}
