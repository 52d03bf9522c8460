"""An evaluation in words, alike in the terminal, the report and the model card."""

import itertools
from typing import Literal

from grpo_recipes.evaluation.statistics import holm
from grpo_recipes.store.results import Accuracy, Evaluation, Gain, Interval, Part, Served, StageResult, value_of
from grpo_recipes.store.state import Overlap
from grpo_recipes.system.text import timespan, visible

_LOSSES_NAMED, _ROWS_NAMED = 3, 10
_LARGE_LOSS = -0.5


def direction(gain: Gain) -> Literal["better", "worse", "unclear"]:
    if gain["p"] >= 0.05 or gain["low"] <= 0 <= gain["high"]:
        return "unclear"
    return "better" if gain["value"] > 0 else "worse"


def did_harm(gain: Gain | None) -> bool:
    """A few rows prove nothing, but a model that fails at half of them or more where it was right is not trusted."""
    if not gain:
        return False
    return direction(gain) == "worse" or (gain["value"] <= _LARGE_LOSS and not gain.get("of_reward"))


def harmful_stages(evaluation: Evaluation) -> list[tuple[StageResult, StageResult]]:
    """Each with the entry before it. Where there is only one stage, the run's own gain says it."""
    stages = evaluation.get("stages", [])
    pairs = itertools.pairwise(stages) if len(stages) > 2 else ()
    return [(earlier, stage) for earlier, stage in pairs if did_harm(stage.get("gain"))]


def is_worse(evaluation: Evaluation) -> bool:
    """Whether the run's model is worse than the one that it began with, or than that of an earlier stage."""
    if did_harm(evaluation["gain"]):
        return True
    names = [stage["name"] for stage in evaluation.get("stages", [])]
    for earlier, stage in harmful_stages(evaluation):
        kept = evaluation.get("best_stage", names[-1])
        is_mended = stage["name"] != kept and evaluation["after"]["high"] >= value_of(earlier)
        if names.index(stage["name"]) <= names.index(kept) and not is_mended:
            return True
    return False


def tone(evaluation: Evaluation) -> Literal["better", "worse", "unclear"]:
    """That of the conclusion."""
    if did_harm(evaluation["gain"]) or harmful_stages(evaluation):
        return "worse"
    return direction(evaluation["gain"]) if evaluation["gain"] else "unclear"


def conclusion(evaluation: Evaluation) -> str:
    """A stage that did harm comes first, since the gain over the whole run can hide it."""
    sentences = []
    for earlier, stage in harmful_stages(evaluation):
        name = stage_name(stage["name"])
        harm = _stage_effect(stage["gain"])
        sentences.append(f"{name[0].upper()}{name[1:]} {harm}, from {figure(earlier)} to {figure(stage)}.")
    if sentences and "best_stage" in evaluation:
        sentences.append(f"The run keeps the model after {stage_name(evaluation['best_stage'])}.")
    return " ".join([*sentences, _overall(evaluation)])


def _overall(evaluation: Evaluation) -> str:
    gain, n = evaluation["gain"], evaluation["n"]
    units = evaluation.get("conversations", n)
    rows = f"{n} held-out rows"
    if units < n:
        rows += " of 1 conversation" if units == 1 else f" of {units} conversations"
    if not gain:
        return f"{measure(evaluation['after']).capitalize()} on {rows}: {accuracy(evaluation['after'])}."
    served = evaluation.get("served")
    if served and served.get("differing") == []:
        return f"The served model gets the same verdict as {_served_against(served)} on all {rows}."
    return (
        f"{_finding(evaluation, gain)}: {_signed(gain, gain['value'])} {unit(gain)} on {rows} "
        f"(95% interval {_signed(gain, gain['low'])} to {_signed(gain, gain['high'])}, p = {gain['p']:.2g})."
    )


def _finding(evaluation: Evaluation, gain: Gain) -> str:
    if harmful_stages(evaluation):
        return "Its change since before training" if "best_stage" in evaluation else "The change over the whole run"
    found: str = direction(gain)
    if found == "unclear" and did_harm(gain):
        found = "probably worse"
    served = evaluation.get("served")
    if served:
        relation = "does not clearly differ from" if found == "unclear" else f"is {found} than"
        return f"The served model {relation} {_served_against(served)}"
    return {
        "better": "The model improved",
        "worse": "The model got worse",
        "probably worse": "The model probably got worse, though more rows are needed to be sure",
        "unclear": "The data cannot tell whether the model changed",
    }[found]


def _served_against(served: Served) -> str:
    return served["baseline"] or "the run's own answers"


def side_names(evaluation: Evaluation | None) -> dict[str, str]:
    """What to call `before` and `after`."""
    if not (evaluation and (served := evaluation.get("served"))):
        return {"before": "before", "after": "after"}
    return {"before": "baseline" if served["baseline"] else "in the run", "after": "served"}


def losses(evaluation: Evaluation) -> list[str]:
    """The parts that fell. Among many parts some fall by chance, so a clear loss must survive Holm's correction."""
    gains = [(part, gain) for part in evaluation.get("parts", []) if (gain := part["gain"])]
    fell = [
        (p >= 0.05, gain["value"] * part["n"], f"{part_name(part)}, from {count(old, part)} to {count(new, part)}")
        for (part, gain), p in zip(gains, _adjusted(gains), strict=True)
        if gain["value"] < 0 and (old := part["before"]) and (new := part["after"])
    ]
    sentences = []
    for doubtful, lead in ((False, "Got worse"), (True, "Fell, though perhaps by chance")):
        if found := [text for unclear, _, text in sorted(fell) if unclear == doubtful]:
            more = f"; and {len(found) - _LOSSES_NAMED} more" if len(found) > _LOSSES_NAMED else ""
            sentences.append(f"{lead}: {'; '.join(found[:_LOSSES_NAMED])}{more}.")
    return sentences


def _adjusted(gains: list[tuple[Part, Gain]]) -> list[float]:
    """Within each kind of part, so that hundreds of tools cannot hide a loss among the rows with no call."""
    kinds = {part["by"] for part, _ in gains}
    adjusted = {by: iter(holm([gain["p"] for part, gain in gains if part["by"] == by])) for by in kinds}
    return [next(adjusted[part["by"]]) for part, _ in gains]


def part_name(part: Part) -> str:
    name = part["name"]
    calls = {"none": "no call", "one": "one call", "several": "several calls"}.get(name)
    names = {"calls": f"rows that need {calls}", "tools": f"tools {name} in training"}
    return names.get(part["by"], f"the {part['by']} {name}")


def count(side: Accuracy, part: Part) -> str:
    return figure(side) if "mean_reward" in side else f"{round(side['accuracy'] * part['n'])} of {part['n']}"


def notes(evaluation: Evaluation) -> list[str]:
    sides = [side for side in (evaluation["before"], evaluation["after"]) if side]
    found = []
    if differing := (served := evaluation.get("served")) and served.get("differing"):
        more = f" and {len(differing) - _ROWS_NAMED} more" if len(differing) > _ROWS_NAMED else ""
        found.append(f"The rows that differ: {visible(', '.join(differing[:_ROWS_NAMED]))}{more}.")
    if unscored := evaluation.get("unscored"):
        found.append(f"{unscored} held-out rows are left out, because a reward failed or none applied.")
    if "mean_reward" in evaluation["after"]:
        found.append("A higher reward is only as good as the reward itself, so read some of the answers in the report.")
    if (constant := evaluation.get("constant")) and constant["correct"]:
        beaten = "" if evaluation["after"]["low"] > constant["accuracy"] else ", and the model is not clearly better"
        found.append(f"Giving the same reply to every row scores {constant['accuracy']:.1%}{beaten}.")
    if sampled := [side["pass_at"] for side in sides if "pass_at" in side]:
        sizes = [k for k in sampled[-1] if all(k in side for side in sampled)]
        chances = [f"pass@{k} {' to '.join(f'{side[k]:.1%}' for side in sampled)}" for k in sizes]
        found.append(f"When sampling: {', '.join(dict.fromkeys([chances[0], chances[-1]]))}.")
    failed = sum(side.get("unscored_samples", 0) for side in sides)
    if failed:
        found.append(f"{failed} sampled completions are left out of pass@k, because a reward failed.")
    has_lenient = all("lenient_accuracy" in side for side in sides)
    if has_lenient and any(side["lenient_accuracy"] != side["accuracy"] for side in sides):
        lenient = " to ".join(f"{side['lenient_accuracy']:.1%}" for side in sides)
        share = f", so {points(gain['format_only'])} points are only format" if (gain := evaluation["gain"]) else ""
        found.append(f"With the format forgiven: {lenient}{share}.")
    if step := evaluation.get("best_step"):
        found.append(f"The model is that of step {step}, which was the best on the validation rows.")
    return found


def stage_name(name: str) -> str:
    return name.upper() if name in ("sft", "grpo") else f"the stage {name}"


def stage_table(evaluation: Evaluation) -> list[tuple[str, str, str]]:
    """The label, accuracy and training time before training and after each stage, if there are several."""
    stages = evaluation.get("stages", [])
    rows = [(f"after {stage_name(stage['name'])}", accuracy(stage), timespan(stage["seconds"])) for stage in stages[1:]]
    return [("before", accuracy(stages[0]), ""), *rows] if len(rows) > 1 else []


def stage_findings(evaluation: Evaluation) -> list[str]:
    """What each stage added to the one before it."""
    found = []
    for earlier, stage in itertools.pairwise(evaluation.get("stages", [])[1:]):
        if gain := stage.get("gain"):
            name, finding = stage_name(stage["name"]), _stage_effect(gain)
            found.append(f"After {stage_name(earlier['name'])}, {name} {finding}: {difference(gain)} {unit(gain)}.")
    if best := evaluation.get("best_stage"):
        found.append(f"The model is the one after {stage_name(best)}, which was the best on the validation rows.")
    return found


def _stage_effect(gain: Gain) -> str:
    if direction(gain) != "unclear":
        return "added a clear gain" if gain["value"] > 0 else "made the model worse"
    if did_harm(gain):
        return "probably made the model worse"
    if gain["value"] > 0:
        return "added nothing that the test rows can confirm"
    return "added nothing, and may have done harm" if gain["value"] < 0 else "added nothing"


def overlap(found: Overlap | None, test_rows: int) -> str | None:
    if not (found and any(found.values())):
        return None
    return (
        f"Of the {test_rows} test rows, {found['near_copies']} have a near-copy among the training rows, "
        f"and {found['same_answers']} have the same answer as a training row."
    )


def measure(side: Interval) -> str:
    return "mean reward" if "mean_reward" in side else "accuracy"


def figure(side: Interval, value: float | None = None) -> str:
    """The side's own value, or another on its scale."""
    return format(value_of(side) if value is None else value, ".3f" if "mean_reward" in side else ".1%")


def span(side: Interval) -> str:
    return f"{figure(side, side['low'])} to {figure(side, side['high'])}"


def accuracy(side: Interval) -> str:
    return f"{figure(side)} ({span(side)})"


def points(share: float) -> str:
    return f"{100 * share:+.1f}"


def unit(gain: Gain) -> str:
    return "in mean reward" if gain.get("of_reward") else "points"


def changes(gain: Gain) -> dict[str, int]:
    """The rows that got better and those that got worse, by what to call them."""
    names = ("higher", "lower") if gain.get("of_reward") else ("fixed", "broken")
    return dict(zip(names, (gain["fixed"], gain["broken"]), strict=True))


def difference(gain: Gain) -> str:
    return f"{_signed(gain, gain['value'])} ({_signed(gain, gain['low'])} to {_signed(gain, gain['high'])})"


def _signed(gain: Gain, value: float) -> str:
    return f"{value:+.3f}" if gain.get("of_reward") else points(value)
