"""What each stage of a run added, and which stage's model the run keeps."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from grpo_recipes.data.families import families
from grpo_recipes.evaluation.evaluator import Evaluator
from grpo_recipes.evaluation.statistics import accuracy_interval, paired_gain
from grpo_recipes.store.results import Answer, StageFigures, StageResult


@dataclass
class Outcome:
    """`answers` are those to the test rows, and then those to the validation rows."""

    answers: list[Answer]
    seconds: float
    best_step: int | None = None


def best_stage(evaluator: Evaluator, outcomes: Mapping[str, Outcome]) -> str:
    """With eval.keep_best, the latest of those that are best on the validation rows. Otherwise the last."""
    tested = len(evaluator.held_out["test"]) if evaluator.run.eval.keep_best else len(evaluator.rows)
    return max(reversed(list(outcomes)), key=lambda name: sum(a["correct"] for a in outcomes[name].answers[tested:]))


def describe_stages(
    evaluator: Evaluator, baseline: Sequence[Answer], outcomes: Mapping[str, Outcome], best: str
) -> StageFigures:
    units = {name: families([row.example for row in rows]) for name, rows in evaluator.held_out.items()}
    tested, stages, earlier = len(units["test"]), [], None
    for name, outcome in [("untrained", Outcome(list(baseline), 0)), *outcomes.items()]:
        correct = [answer["correct"] for answer in outcome.answers]
        stage = StageResult(name=name, **accuracy_interval(correct[:tested], units["test"]), seconds=outcome.seconds)
        if earlier:
            stage["gain"] = paired_gain(earlier[:tested], correct[:tested], units["test"])
        if "validation" in units:
            stage["validation"] = accuracy_interval(correct[tested:], units["validation"])
        if outcome.best_step:
            stage["best_step"] = outcome.best_step
        stages.append(stage)
        earlier = correct
    figures = StageFigures(best_step=outcomes[best].best_step, stages=stages)
    return figures if best == list(outcomes)[-1] else figures | {"best_stage": best}
