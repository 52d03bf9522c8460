"""An evaluation in words, alike in the terminal, the report and the model card."""

import itertools

from grpo_recipes.evaluation.conversations import conversation_notes
from grpo_recipes.evaluation.figures import accuracy, count, difference, figure, measure, points, signed, span, unit
from grpo_recipes.evaluation.harm import (
    did_harm,
    direction,
    fallen_parts,
    harmful_stages,
    prompting_if_better,
    tested_parts,
)
from grpo_recipes.store.results import Accuracy, Evaluation, Gain, Part, Served
from grpo_recipes.store.state import Overlap
from grpo_recipes.system.text import timespan, visible

_LOSSES_NAMED = 3
_ROWS_NAMED = 10


def conclusion(evaluation: Evaluation) -> str:
    """A stage that did harm comes first, since the gain over the whole run can hide it."""
    sentences = []
    for earlier, stage in harmful_stages(evaluation):
        name = stage_name(stage["name"], evaluation)
        harm = _stage_effect(stage["gain"])
        sentences.append(f"{name[0].upper()}{name[1:]} {harm}, from {figure(earlier)} to {figure(stage)}.")
    if sentences and "best_stage" in evaluation:
        sentences.append(f"The run keeps the model after {stage_name(evaluation['best_stage'], evaluation)}.")
    return " ".join([*sentences, _overall(evaluation), *_whose_rows(evaluation)])


def _whose_rows(evaluation: Evaluation) -> list[str]:
    written = sum(evaluation.get("synthesized", {}).values())
    if not written:
        return []
    return [
        f"A teacher model wrote {written} of the {evaluation['n']} test rows, so on those this measures agreement "
        "with the teacher. Also test on some real requests, with answers that you have checked (eval.dataset)."
    ]


def _overall(evaluation: Evaluation) -> str:
    gain = evaluation["gain"]
    n = evaluation["n"]
    units = evaluation.get("conversations", n)
    rows = f"{n} held-out rows"
    if units < n:
        rows += " of 1 conversation" if units == 1 else f" of {units} conversations"
    if not gain:
        return f"{measure(evaluation['after']).capitalize()} on {rows}: {accuracy(evaluation['after'])}."
    served = evaluation.get("served")
    if served and served.get("differing") == []:
        return f"The served model gets the same verdict as {_served_against(served)} on all {rows}."
    change = f"{_finding(evaluation, gain)}: {_gain_on(gain, rows)}"
    prompted = prompting_if_better(evaluation)
    if not prompted:
        return change
    finding = {
        "better": "Training beats",
        "worse": "Training does worse than",
        "unclear": "The data cannot tell training from",
    }[direction(prompted["gain"])]
    against = f"{finding} prompting with {counted_examples(prompted['examples'])}: {_gain_on(prompted['gain'], rows)}"
    return f"{change} {against}" if did_harm(gain) else against


def counted_examples(count: int) -> str:
    return "1 example" if count == 1 else f"{count} examples"


def _gain_on(gain: Gain, rows: str) -> str:
    return (
        f"{signed(gain, gain['value'])} {unit(gain)} on {rows} "
        f"(95% interval {signed(gain, gain['low'])} to {signed(gain, gain['high'])}, p = {gain['p']:.2g})."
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
    served = evaluation.get("served") if evaluation else None
    if not served:
        return {"before": "before", "after": "after"}
    return {"before": "baseline" if served["baseline"] else "in the run", "after": "served"}


def losses(evaluation: Evaluation) -> list[str]:
    clear, doubtful = fallen_parts(evaluation.get("parts", []))
    leads = {"Got worse": clear, "Fell, though perhaps by chance": doubtful}
    return [f"{lead}: {listed_losses(parts, _LOSSES_NAMED)}." for lead, parts in leads.items() if parts]


def listed_losses(parts: list[Part], most: int) -> str:
    named = [
        f"{part_name(part)}, from {count(part['before'], part)} to {count(part['after'], part)}"
        for part in parts[:most]
        if part["before"]
    ]
    if len(parts) > most:
        named.append(f"and {len(parts) - most} more")
    return "; ".join(named)


def clear_changes(evaluation: Evaluation) -> list[tuple[Part, Gain]]:
    """The parts that rose or fell by more than chance."""
    return [(part, gain) for part, gain, p in tested_parts(evaluation.get("parts", [])) if p < 0.05]


def part_name(part: Part) -> str:
    name = part["name"]
    if (part["by"], name) == ("calls", "none"):
        is_graded = any("words" in side for side in (part["before"], part["after"]) if side)
        return "replies, with their words" if is_graded else "the choice not to call"
    calls = {"one": "one call", "several": "several calls"}.get(name)
    names = {"calls": f"rows that need {calls}", "tools": f"tools {name} in training"}
    names["writes"] = "conversations that write" if name == "some" else "conversations that write nothing"
    return names.get(part["by"], f"the {part['by']} {name}")


def _calls_and_replies(evaluation: Evaluation) -> list[str]:
    """Any words count as the right choice, so replies are far easier than calls and would flatter one figure."""
    parts = [part for part in evaluation.get("parts", []) if part["by"] == "calls"]
    replies = [part for part in parts if part["name"] == "none"]
    calls = [part for part in parts if part["name"] != "none"]
    if not replies or "mean_reward" in evaluation["after"]:
        return []
    return [
        f"Calls: {_right_in(evaluation, calls)}.",
        f"The choice not to call: {_right_in(evaluation, replies)}. This figure does not judge a reply's words.",
    ]


def _right_in(evaluation: Evaluation, parts: list[Part]) -> str:
    rows = sum(part["n"] for part in parts)
    after = sum(_right_but_for_words(part["after"]) for part in parts)
    text = f"{after} of {rows} right ({after / rows:.1%})"
    if not evaluation["before"]:
        return text
    before = sum(_right_but_for_words(part["before"]) for part in parts if part["before"])
    return f"{text}, from {before} ({before / rows:.1%})"


def _right_but_for_words(side: Accuracy) -> int:
    words = side.get("words")
    return side["correct"] + (words["n"] - words["correct"] if words else 0)


def notes(evaluation: Evaluation) -> list[str]:
    sides = [side for side in (evaluation["before"], evaluation["after"]) if side]
    found = [*conversation_notes(evaluation), *_calls_and_replies(evaluation), *_words_notes(evaluation)]
    differing = evaluation["served"].get("differing") if evaluation.get("served") else None
    if differing:
        more = f" and {len(differing) - _ROWS_NAMED} more" if len(differing) > _ROWS_NAMED else ""
        found.append(f"The rows that differ: {visible(', '.join(differing[:_ROWS_NAMED]))}{more}.")
    if evaluation.get("unscored"):
        found.append(f"{evaluation['unscored']} held-out rows are left out, because a reward failed or none applied.")
    if "mean_reward" in evaluation["after"]:
        found.append("A higher reward is only as good as the reward itself, so read some of the answers in the report.")
    found += _prompting_notes(evaluation)
    constant = evaluation.get("constant")
    if constant and constant["correct"]:
        beaten = "" if evaluation["after"]["low"] > constant["accuracy"] else ", and the model is not clearly better"
        found.append(f"Giving the same reply to every row scores {constant['accuracy']:.1%}{beaten}.")
    found += _sampling_notes(sides)
    found += _format_notes(sides, evaluation["gain"])
    best_step = evaluation.get("best_step")
    if best_step:
        found.append(f"The model is that of step {best_step}, which was the best on the validation rows.")
    return found


def _prompting_notes(evaluation: Evaluation) -> list[str]:
    """They give the gain that the conclusion does not."""
    prompted, gain = evaluation.get("prompted"), evaluation["gain"]
    if not (prompted and gain):
        return []
    if prompting_if_better(evaluation):
        return [f"Against the model before training, without examples: {difference(gain)} {unit(gain)}."]
    return [f"Prompting with {counted_examples(prompted['examples'])} did not help the model before training."]


def _words_notes(evaluation: Evaluation) -> list[str]:
    words = evaluation["after"].get("words")
    if not words:
        return []
    text = f"{words['correct']} of {words['n']} right ({words['accuracy']:.1%}, 95% interval {span(words)})"
    earlier = evaluation["before"].get("words") if evaluation["before"] else None
    if earlier:
        text += f", from {earlier['correct']} of {earlier['n']} ({earlier['accuracy']:.1%})"
    return [f"The words, as the judge grades those of answers that are right otherwise: {text}."]


def _sampling_notes(sides: list[Accuracy]) -> list[str]:
    found = []
    sampled = [side["pass_at"] for side in sides if "pass_at" in side]
    if sampled:
        sizes = [k for k in sampled[-1] if all(k in side for side in sampled)]
        chances = [f"pass@{k} {' to '.join(f'{side[k]:.1%}' for side in sampled)}" for k in sizes]
        found.append(f"When sampling: {', '.join(dict.fromkeys([chances[0], chances[-1]]))}.")
    failed = sum(side.get("unscored_samples", 0) for side in sides)
    if failed:
        found.append(f"{failed} sampled completions are left out of pass@k, because a reward failed.")
    return found


def _format_notes(sides: list[Accuracy], gain: Gain | None) -> list[str]:
    has_lenient = all("lenient_accuracy" in side for side in sides)
    if not has_lenient or all(side["lenient_accuracy"] == side["accuracy"] for side in sides):
        return []
    lenient = " to ".join(f"{side['lenient_accuracy']:.1%}" for side in sides)
    share = f", so {points(gain['format_only'])} points are only format" if gain else ""
    return [f"With the format forgiven: {lenient}{share}."]


def stage_name(name: str, evaluation: Evaluation | None = None) -> str:
    for stage in evaluation.get("stages", []) if evaluation else ():
        if stage["name"] == name and "label" in stage:
            return stage["label"]
    return name.upper() if name in ("sft", "grpo") else f"the stage {name}"


def stage_table(evaluation: Evaluation) -> list[tuple[str, str, str]]:
    """The label, accuracy and training time before training and after each stage, if there are several."""
    stages = evaluation.get("stages", [])
    if len(stages) < 3:
        return []
    rows = [("before", accuracy(stages[0]), "")]
    if "prompted" in evaluation:
        rows.append(("prompted", accuracy(evaluation["prompted"]), ""))
    for stage in stages[1:]:
        rows.append((f"after {stage_name(stage['name'], evaluation)}", accuracy(stage), timespan(stage["seconds"])))
    return rows


def stage_findings(evaluation: Evaluation) -> list[str]:
    """What each stage added to the one before it."""
    found = []
    for earlier, stage in itertools.pairwise(evaluation.get("stages", [])[1:]):
        gain = stage.get("gain")
        if gain:
            finding = f"{stage_name(stage['name'], evaluation)} {_stage_effect(gain)}"
            found.append(
                f"After {stage_name(earlier['name'], evaluation)}, {finding}: {difference(gain)} {unit(gain)}."
            )
    best = evaluation.get("best_stage")
    if best:
        name = stage_name(best, evaluation)
        found.append(f"The model is the one after {name}, which was the best on the validation rows.")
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
