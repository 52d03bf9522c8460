"""What each stage of a run added, and which stage's model the run keeps."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from grpo_recipes.data.families import families
from grpo_recipes.evaluation.evaluator import Evaluator
from grpo_recipes.evaluation.results import gain_of, interval_of, is_scored, outcome_of
from grpo_recipes.store.results import Answer, StageFigures, StageResult


@dataclass
class Outcome:
    """`answers` are those to the test rows, and then those to the validation rows."""

    answers: list[Answer]
    seconds: float
    best_step: int | None = None


def best_stage(evaluator: Evaluator, outcomes: Mapping[str, Outcome]) -> str:
    """The latest of those that are best on the validation rows, or the last where nothing is chosen."""
    every = [outcome.answers for outcome in outcomes.values()]
    chooses = evaluator.run.eval.keep_best_stage or evaluator.run.eval.keep_best
    rows = _scored_rows(evaluator, "validation", every) if chooses else {}
    return max(
        reversed(list(outcomes)),
        key=lambda name: sum(outcome_of(outcomes[name].answers[row], evaluator.by_reward) for row in rows),
    )


def _scored_rows(evaluator: Evaluator, split: str, every: Sequence[Sequence[Answer]]) -> dict[int, str]:
    """By their place among the answers, the conversations of the rows that were scored every time."""
    units = families([row.example for row in evaluator.held_out.get(split, ())])
    numbered = enumerate(units, start=0 if split == "test" else len(evaluator.held_out["test"]))
    return {row: unit for row, unit in numbered if is_scored(evaluator.by_reward, *(answers[row] for answers in every))}


def describe_stages(
    evaluator: Evaluator, start: str, baseline: Sequence[Answer], outcomes: Mapping[str, Outcome], best: str
) -> StageFigures:
    """`start` is what to call the model that the run began with."""
    every = [(start, Outcome(list(baseline), 0)), *outcomes.items()]
    figures = StageFigures(best_step=outcomes[best].best_step, stages=_stage_results(evaluator, every))
    if best != list(outcomes)[-1]:
        figures["best_stage"] = best
    return figures


def _stage_results(evaluator: Evaluator, every: Sequence[tuple[str, Outcome]]) -> list[StageResult]:
    by_reward = evaluator.by_reward
    answers = [outcome.answers for _, outcome in every]
    test = _scored_rows(evaluator, "test", answers)
    validation = _scored_rows(evaluator, "validation", answers)
    if not test:
        return []
    stages = []
    earlier = None
    for name, outcome in every:
        tested = [outcome_of(outcome.answers[row], by_reward) for row in test]
        stage = StageResult(name=name, **interval_of(tested, list(test.values()), by_reward), seconds=outcome.seconds)
        label = evaluator.run.method.label(name)
        if label:
            stage["label"] = label
        if earlier:
            stage["gain"] = gain_of(earlier, tested, list(test.values()), by_reward)
        if validation:
            validated = [outcome_of(outcome.answers[row], by_reward) for row in validation]
            stage["validation"] = interval_of(validated, list(validation.values()), by_reward)
        if outcome.best_step:
            stage["best_step"] = outcome.best_step
        stages.append(stage)
        earlier = tested
    return stages
