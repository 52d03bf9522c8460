"""Writes eval.json and eval_samples.jsonl from the judged answers of both models."""

from collections import defaultdict
from collections.abc import Sequence
from statistics import fmean
from typing import TYPE_CHECKING

from grpo_recipes.core.example import Example
from grpo_recipes.data.families import families
from grpo_recipes.evaluation.parts import divide, trained_tools
from grpo_recipes.evaluation.statistics import accuracy_interval, paired_gain, pass_at
from grpo_recipes.rewards.shortcuts import best_constant
from grpo_recipes.store.files import write_json, write_lines
from grpo_recipes.store.results import Accuracy, Answer, Evaluation, Part, Sample, Served, SplitResult, StageFigures

if TYPE_CHECKING:  # It imports torch, and the reports use this module.
    from grpo_recipes.evaluation.evaluator import Evaluator


def write_results(
    evaluator: "Evaluator",
    before: Sequence[Answer] | None,
    after: Sequence[Answer],
    stages: StageFigures | None = None,
    served: Served | None = None,
) -> None:
    """The answers follow the order of the evaluator's rows. With no `before`, there is no gain."""
    run, folder = evaluator.run, evaluator.run.folder
    rows = [(split, row) for split, members in evaluator.held_out.items() for row in members]
    samples = [
        Sample(id=row.example.id, split=split, prompt=row.prompt, answer=row.example.answer, before=None, after=new)
        for (split, row), new in zip(rows, after, strict=True)
    ]
    for sample, old in zip(samples, before, strict=True) if before else ():
        sample["before"] = old
    examples = [row.example for _, row in rows]
    evaluation = summarise(samples, examples)
    tested = examples[: evaluation["n"]]
    units = families(tested)
    evaluation["parts"] = [
        Part(by=by, name=name, **_compare([samples[n] for n in members], [units[n] for n in members]))
        for (by, name), members in divide(run, tested, trained_tools(folder)).items()
    ]
    evaluation["constant"] = best_constant(evaluator.scorer, tested, run.reward.call_syntax, bool(run.tools.use))
    if served:
        evaluation["served"] = served
    write_lines(folder.samples, samples)
    write_json(folder.evaluation, {**evaluation, "best_step": None, **(stages or {})})


def summarise(samples: Sequence[Sample], examples: Sequence[Example]) -> Evaluation:
    """The figures of each split. `examples` are those of the samples."""

    def figures(split: str) -> SplitResult:
        members = [n for n, sample in enumerate(samples) if sample["split"] == split]
        return _compare([samples[n] for n in members], families([examples[n] for n in members]))

    evaluation = Evaluation(**figures("test"))
    if samples[-1]["split"] == "validation":
        evaluation["validation"] = figures("validation")
    return evaluation


def _compare(samples: Sequence[Sample], units: Sequence[str]) -> SplitResult:
    old, new = [sample["before"] for sample in samples if sample["before"]], [sample["after"] for sample in samples]
    after, before, gain = accuracy_of(new, units), None, None
    if old:
        before = accuracy_of(old, units)
        gain = paired_gain([answer["correct"] for answer in old], [answer["correct"] for answer in new], units)
        gain["format_only"] = gain["value"] - (after["lenient_accuracy"] - before["lenient_accuracy"])
    return {"n": len(samples), "conversations": len(set(units)), "before": before, "after": after, "gain": gain}


def accuracy_of(answers: Sequence[Answer], units: Sequence[str]) -> Accuracy:
    correct, terms = [answer["correct"] for answer in answers], defaultdict[str, list[float]](list)
    for answer in answers:
        for name, value in answer.get("rewards", {}).items():
            terms[name] += [] if value is None else [value]
    figures = Accuracy(
        **accuracy_interval(correct, units),
        correct=sum(correct),
        lenient_accuracy=fmean(answer["lenient"] for answer in answers),
        rewards={name: fmean(values) for name, values in terms.items() if values},
    )
    sampled = [answer.get("sampled", []) for answer in answers]
    if count := min(map(len, sampled)):
        sizes = sorted({2**power for power in range(count.bit_length())} | {count})
        figures["pass_at"] = {str(k): fmean(pass_at(k, sum(row), len(row)) for row in sampled) for k in sizes}
    return figures
