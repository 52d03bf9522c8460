"""Writes eval.json and eval_samples.jsonl from the judged answers of both models."""

from collections import Counter
from collections.abc import Mapping, Sequence
from statistics import fmean
from typing import TYPE_CHECKING, Any

from grpo_recipes.core.errors import InputError
from grpo_recipes.core.example import Example, RenderedExample
from grpo_recipes.data.families import families
from grpo_recipes.evaluation.mean_reward import reward_gain, reward_interval
from grpo_recipes.evaluation.parts import divide, trained_tools
from grpo_recipes.evaluation.statistics import Units, accuracy_interval, paired_gain, pass_at
from grpo_recipes.rewards.shortcuts import best_constant
from grpo_recipes.run.run import Run
from grpo_recipes.store.files import write_json, write_lines
from grpo_recipes.store.results import (
    Accuracy,
    Answer,
    EarlierResult,
    Evaluation,
    Gain,
    Harm,
    Interval,
    Part,
    PromptedResult,
    Sample,
    Served,
    SplitResult,
    StageFigures,
    Words,
)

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
    samples, examples = scored_samples(evaluator.held_out, before, after, evaluator.by_reward)
    evaluation = summarise(samples, examples, evaluator.by_reward)
    if len(samples) < len(after):
        evaluation["unscored"] = len(after) - len(samples)
    tested = examples[: evaluation["n"]]
    evaluation["parts"] = _parts(run, samples[: evaluation["n"]], tested, evaluator.by_reward)
    earlier = earlier_result(run, samples, examples, evaluator.by_reward)
    if earlier:
        evaluation["earlier"] = earlier
    if not evaluator.by_reward:
        evaluation["constant"] = best_constant(evaluator.scorer, tested, run.reward.call_syntax, bool(run.tools.use))
    teachers = Counter(example.synthesized_by for example in tested if example.synthesized_by)
    if teachers:
        evaluation["synthesized"] = dict(teachers)
    if served:
        evaluation["served"] = served
    write_lines(folder.samples, samples)
    write_json(folder.evaluation, {**evaluation, "best_step": None, **(stages or {})})


def earlier_result(
    run: Run, samples: Sequence[Sample], examples: Sequence[Example], by_reward: bool
) -> EarlierResult | None:
    members = [n for n, sample in enumerate(samples) if sample["split"] == "earlier"]
    if not members:
        return None
    samples, examples = [samples[n] for n in members], [examples[n] for n in members]
    units = families(examples)
    result = EarlierResult(**_compare(samples, units, by_reward), parts=_parts(run, samples, examples, by_reward))
    if result["before"] and "harmful_writes" in result["after"]:
        before = [bool(sample["before"] and sample["before"].get("harmful")) for sample in samples]
        after = [bool(sample["after"].get("harmful")) for sample in samples]
        result["harmful_change"] = paired_gain(before, after, units)
    return result


def _parts(run: Run, samples: Sequence[Sample], examples: Sequence[Example], by_reward: bool) -> list[Part]:
    units = families(examples)
    return [
        Part(by=by, name=name, **_compare([samples[n] for n in members], [units[n] for n in members], by_reward))
        for (by, name), members in divide(run, examples, trained_tools(run.folder)).items()
    ]


def scored_samples(
    held_out: Mapping[str, Sequence[RenderedExample]],
    before: Sequence[Answer] | None,
    after: Sequence[Answer],
    by_reward: bool,
) -> tuple[list[Sample], list[Example]]:
    """The rows for which both answers were scored, and their examples."""
    rows = [(split, row) for split, members in held_out.items() for row in members]
    samples, examples = [], []
    if before and len(before) != len(rows):
        raise InputError("eval_before.jsonl does not hold an answer to each held-out row. Restore it from a copy.")
    for number, ((split, row), new) in enumerate(zip(rows, after, strict=True)):
        old = before[number] if before else None
        if is_scored(by_reward, old, new):
            example = row.example
            samples.append(
                Sample(id=example.id, split=split, prompt=row.prompt, answer=example.answer, before=old, after=new)
            )
            examples.append(example)
    if not (samples and samples[0]["split"] == "test"):
        raise InputError("No test row has a reward, so there is no verdict. Check the rewards with the verb `score`.")
    return samples, examples


def summarise(samples: Sequence[Sample], examples: Sequence[Example], by_reward: bool = False) -> Evaluation:
    """The figures of each split. `examples` are those of the samples."""

    def figures(split: str) -> SplitResult:
        members = [n for n, sample in enumerate(samples) if sample["split"] == split]
        return _compare([samples[n] for n in members], families([examples[n] for n in members]), by_reward)

    evaluation = Evaluation(**figures("test"))
    if any(sample["split"] == "validation" for sample in samples):
        evaluation["validation"] = figures("validation")
    prompted = _prompted(samples, examples, by_reward)
    if prompted:
        evaluation["prompted"] = prompted
    return evaluation


def _prompted(samples: Sequence[Sample], examples: Sequence[Example], by_reward: bool) -> PromptedResult | None:
    was, now, scored = [], [], []
    count = 0
    for sample, example in zip(samples, examples, strict=True):
        prompted = sample["before"].get("prompted") if sample["before"] else None
        if prompted and is_scored(by_reward, prompted["answer"]):
            was.append(outcome_of(prompted["answer"], by_reward))
            now.append(outcome_of(sample["after"], by_reward))
            scored.append(example)
            count = prompted["examples"]
    if not scored:
        return None
    units = families(scored)
    return PromptedResult(
        **interval_of(was, units, by_reward), examples=count, gain=gain_of(was, now, units, by_reward)
    )


def is_scored(by_reward: bool, *answers: Answer | None) -> bool:
    """A row whose reward failed is neither right nor wrong. One to which no reward applies has no part in a mean."""
    return not any("unscored" in one or (by_reward and one["reward"] is None) for one in answers if one)


def outcome_of(answer: Answer, by_reward: bool) -> Any:
    return answer["reward"] if by_reward else answer["correct"]


def interval_of(outcomes: Sequence[Any], units: Units, by_reward: bool) -> Interval:
    return reward_interval(outcomes, units) if by_reward else accuracy_interval(outcomes, units)


def gain_of(before: Sequence[Any], after: Sequence[Any], units: Units, by_reward: bool) -> Gain:
    return reward_gain(before, after, units) if by_reward else paired_gain(before, after, units)


def _compare(samples: Sequence[Sample], units: Sequence[str], by_reward: bool) -> SplitResult:
    old = [sample["before"] for sample in samples if sample["before"]]
    new = [sample["after"] for sample in samples]
    after = figures_of(new, units, by_reward)
    before = gain = None
    if old:
        before = figures_of(old, units, by_reward)
        was, now = ([outcome_of(answer, by_reward) for answer in side] for side in (old, new))
        gain = gain_of(was, now, units, by_reward)
        if not by_reward:
            gain["format_only"] = gain["value"] - (after["lenient_accuracy"] - before["lenient_accuracy"])
    return {"n": len(samples), "conversations": len(set(units)), "before": before, "after": after, "gain": gain}


def figures_of(answers: Sequence[Answer], units: Sequence[str], by_reward: bool = False) -> Accuracy:
    units = [unit for unit, answer in zip(units, answers, strict=True) if is_scored(by_reward, answer)]
    answers = [answer for answer in answers if is_scored(by_reward, answer)]
    if not answers:
        raise InputError("No held-out row has a reward. Check the rewards with the verb `score`.")
    outcomes = [outcome_of(answer, by_reward) for answer in answers]
    rewards = _term_means(answers)
    if by_reward:
        return Accuracy(**reward_interval(outcomes, units), rewards=rewards)
    lenient = fmean(answer["lenient"] for answer in answers)
    figures = Accuracy(
        **accuracy_interval(outcomes, units), correct=sum(outcomes), lenient_accuracy=lenient, rewards=rewards
    )
    if any("harmful" in answer for answer in answers):
        figures["harmful_writes"] = _harm(answers, units)
    graded = [place for place, answer in enumerate(answers) if "words" in answer]
    if graded:
        right = [answers[place]["words"]["correct"] for place in graded]
        interval = accuracy_interval(right, [units[place] for place in graded])
        figures["words"] = Words(**interval, n=len(right), correct=sum(right))
    sampled = [answer.get("sampled", []) for answer in answers]
    scored = [[verdict for verdict in row if verdict is not None] for row in sampled]
    if any(scored):
        figures["pass_at"] = _pass_at_each_size(scored)
    failed = sum(row.count(None) for row in sampled)
    if failed:
        figures["unscored_samples"] = failed
    return figures


def _harm(answers: Sequence[Answer], units: Sequence[str]) -> Harm:
    judged = [number for number, answer in enumerate(answers) if "harmful" in answer]
    harmful = [answers[number]["harmful"] for number in judged]
    interval = accuracy_interval(harmful, [units[number] for number in judged])
    return Harm(n=len(judged), count=sum(harmful), share=fmean(harmful), low=interval["low"], high=interval["high"])


def _term_means(answers: Sequence[Answer]) -> dict[str, float]:
    """Each over the answers to which the term applies."""
    terms: dict[str, list[float]] = {}
    for answer in answers:
        for name, value in answer.get("rewards", {}).items():
            values = terms.setdefault(name, [])
            if value is not None:
                values.append(value)
    return {name: fmean(values) for name, values in terms.items() if values}


def _pass_at_each_size(rows: Sequence[Sequence[bool]]) -> dict[str, float]:
    """A row with fewer than k scored samples has no part in pass@k."""
    most = max(map(len, rows))
    sizes = sorted({2**power for power in range(most.bit_length())} | {most})
    return {str(k): fmean(pass_at(k, sum(row), len(row)) for row in rows if len(row) >= k) for k in sizes}
