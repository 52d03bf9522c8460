"""How a run stands or how it ended, in words."""

import shlex

from grpo_recipes.core.errors import InputError
from grpo_recipes.evaluation.figures import accuracy, changes
from grpo_recipes.evaluation.harm import is_worse
from grpo_recipes.evaluation.regressions import regressions
from grpo_recipes.evaluation.wording import conclusion, losses, notes, overlap, side_names, stage_findings, stage_table
from grpo_recipes.reports.advice import advise
from grpo_recipes.reports.comparison_table import aligned
from grpo_recipes.reports.gate import describe_gate, result_of
from grpo_recipes.reports.pace import describe_remainder, describe_scores
from grpo_recipes.reports.part_history import describe_collapses
from grpo_recipes.reports.record import Record
from grpo_recipes.reports.side_by_side import side_by_side
from grpo_recipes.store.folder import Result, RunFolder
from grpo_recipes.store.results import Evaluation
from grpo_recipes.system.secrets import redact
from grpo_recipes.system.text import timespan, visible

_LOG_LINES = 15


def describe_status(folder: RunFolder) -> str:
    state = folder.read_state()
    log = folder.latest_log()
    lines = [f"Status: {state['status']}" + (f" ({state['phase']})" if state["phase"] else "")]
    if state["job"]:
        lines.append(f"Job: {state['job']['where']}")
    metrics = log.read()
    if metrics:
        left = f", {describe_remainder(state, log, metrics)}" if folder.is_unfinished() else ""
        step = f"{log.step_name} {metrics[-1]['step']} of {log.counts(state)['max_steps']}"
        lines.append(f"{step[0].upper()}{step[1:]}: {describe_scores(metrics, ', ')}{left}")
    lines += [f"Warning: {warning}" for warning in state["warnings"]]
    result = result_of(folder)
    if not folder.is_unfinished():
        lines.append(describe_result(result))
    elif result.gate:
        lines.append(describe_gate(result.gate))
    return "\n".join(lines)


def describe_result(result: Result) -> str:
    text = _describe_ending(result)
    return f"{text}\n{describe_gate(result.gate)}" if result.gate else text


def _describe_ending(result: Result) -> str:
    folder = RunFolder(result.folder)
    path = shlex.quote(str(folder.path))
    if folder.is_unfinished():
        return f"\nFollow it with `grpo-recipes logs {path} follow=true`. The verbs status, stop and fetch work alike."
    state = folder.read_state()
    lines = [""]
    if result.status == "failed" and state["job"]:
        lines += ["The job's last lines:", *(f"  {line}" for line in folder.read_log().splitlines()[-_LOG_LINES:]), ""]
    if result.status != "finished":
        lines.append(f"{result.status.capitalize()}" + (f": {result.reason}" if result.reason else ""))
    try:
        record = Record(folder)
        evaluation, advice, collapses = record.evaluation, advise(record), record.collapses
    except InputError:  # update_report has named the damaged file.
        evaluation, advice, collapses = result.evaluation, None, []
    if evaluation:
        lines += _evaluation(evaluation)
        shared = overlap(state["data"].get("overlap"), state["data"]["rows"]["test"])
        if shared:
            lines.append(f"  {shared}")
    lines += describe_usage(state.get("reward_usage", {}))
    if collapses:
        lines.append(redact(visible(describe_collapses(collapses))))
    if advice:
        lines.append(f"The likely cause: {redact(visible(advice.cause))}")
        if advice.overrides:
            lines.append(f"  Try a new run with: {shlex.join(advice.overrides)}")
    if evaluation and "stages" in evaluation and is_worse(evaluation):
        lines.append("`export` takes this model only if you name its stage. With stage=NAME it takes any stage's.")
    if folder.model.exists():
        lines.append(f"Model: {folder.model}")
    elif folder.has_remote_model():
        lines.append(f"Get the model with: grpo-recipes fetch {path}")
    elif result.status in ("stopped", "failed") and state.get("device") != "server":
        lines.append(f"Go on with: grpo-recipes resume {path}")
    if folder.report.exists():
        lines.append(f"Report: {folder.report}")
    if state.get("wandb_url"):
        lines.append(f"W&B: {state['wandb_url']}")
    if result.status == "failed":
        lines.append(f"Log: {folder.log}")
    return "\n".join(lines)


def describe_usage(counts: dict[str, int]) -> list[str]:
    terms: dict[str, list[str]] = {}
    for key, count in counts.items():
        term, _, name = key.rpartition("/")
        terms.setdefault(term, []).append(f"{count:,} {name.replace('_', ' ')}")
    return [f"The term {term} used: {', '.join(parts)}." for term, parts in terms.items()]


def _evaluation(evaluation: Evaluation) -> list[str]:
    before, after, gain = evaluation["before"], evaluation["after"], evaluation["gain"]
    regressed = [redact(visible(line)) for line in regressions(evaluation)]
    lines = [*regressed[:1], *(f"  {line}" for line in regressed[1:])]
    lines += [conclusion(evaluation), *(f"  {redact(visible(loss))}" for loss in losses(evaluation))]
    table = stage_table(evaluation)
    if table:
        label_width, figure_width = (max(len(row[column]) for row in table) for column in (0, 1))
        for label, figure, time in table:
            trained = f"trained for {time}" if time else ""
            lines.append(f"  {label:<{label_width}}  {figure:<{figure_width}}  {trained}".rstrip())
    elif before and gain:
        old, new = side_names(evaluation).values()
        moved = ", ".join(f"{count} {name}" for name, count in changes(gain).items())
        sides = {old: accuracy(before)}
        if "prompted" in evaluation:
            sides["prompted"] = accuracy(evaluation["prompted"])
        sides[new] = f"{accuracy(after)}; {moved}"
        width = max(map(len, sides))
        lines += [f"  {label:<{width}}  {figure}" for label, figure in sides.items()]
        lines += [f"  It trained for {timespan(stage['seconds'])}." for stage in evaluation.get("stages", [])[1:]]
    lines += [f"  {redact(visible(line))}" for line in aligned(side_by_side(evaluation))]
    return lines + [f"  {note}" for note in (*stage_findings(evaluation), *notes(evaluation))]
