"""An evaluation in words, alike in the terminal, the report and the model card."""

from typing import Literal

from grpo_recipes.store.results import Evaluation, Gain, Interval


def direction(gain: Gain) -> Literal["better", "worse", "unclear"]:
    if gain["p"] >= 0.05 or gain["low"] <= 0 <= gain["high"]:
        return "unclear"
    return "better" if gain["value"] > 0 else "worse"


def conclusion(evaluation: Evaluation) -> str:
    gain, n = evaluation["gain"], evaluation["n"]
    if not gain:
        return f"Accuracy on {n} held-out rows: {accuracy(evaluation['after'])}."
    finding = {
        "better": "The model improved",
        "worse": "The model got worse",
        "unclear": "The data cannot tell whether the model changed",
    }[direction(gain)]
    return (
        f"{finding}: {points(gain['value'])} points on {n} held-out rows "
        f"(95% interval {points(gain['low'])} to {points(gain['high'])}, p = {gain['p']:.2g})."
    )


def notes(evaluation: Evaluation) -> list[str]:
    sides = [side for side in (evaluation["before"], evaluation["after"]) if side]
    found = []
    if any(side["lenient_accuracy"] != side["accuracy"] for side in sides):
        lenient = " to ".join(f"{side['lenient_accuracy']:.1%}" for side in sides)
        share = f", so {points(gain['format_only'])} points are only format" if (gain := evaluation["gain"]) else ""
        found.append(f"With the format forgiven: {lenient}{share}.")
    for stage in evaluation.get("stages", [])[1:]:
        found.append(f"After the stage {stage['name']}: {accuracy(stage)}.")
    if step := evaluation.get("best_step"):
        found.append(f"The model is that of step {step}, which was the best on the validation rows.")
    return found


def accuracy(side: Interval) -> str:
    return f"{side['accuracy']:.1%} ({side['low']:.1%} to {side['high']:.1%})"


def points(share: float) -> str:
    return f"{100 * share:+.1f}"


def difference(gain: Gain) -> str:
    return f"{points(gain['value'])} ({points(gain['low'])} to {points(gain['high'])})"
