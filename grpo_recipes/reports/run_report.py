"""A run's report.html, curves.png, metrics.csv and eval_samples.csv."""

import sys

from grpo_recipes.core.errors import InputError
from grpo_recipes.evaluation.harm import tone
from grpo_recipes.evaluation.regressions import has_regressed, regressions
from grpo_recipes.evaluation.wording import conclusion
from grpo_recipes.reports import samples, states
from grpo_recipes.reports.advice import advise
from grpo_recipes.reports.charts import part_charts, run_charts
from grpo_recipes.reports.gate import result_of
from grpo_recipes.reports.output import write_csv, write_page
from grpo_recipes.reports.part_history import describe_collapses
from grpo_recipes.reports.plot import as_png
from grpo_recipes.reports.record import Record
from grpo_recipes.reports.side_by_side import side_by_side
from grpo_recipes.reports.wrong_rows import wrong_rows
from grpo_recipes.store.files import write_bytes
from grpo_recipes.store.folder import RunFolder
from grpo_recipes.store.results import Metrics, Part
from grpo_recipes.system.disk import full_disk_reason
from grpo_recipes.system.secrets import flatten, redact


def update_report(folder: RunFolder) -> None:
    """Draws the report if the run has moved on. That this fails is no reason for a command to fail."""
    if not (folder.state.exists() and folder.config.exists()):
        return
    newest = max(file.stat().st_mtime_ns for file in (folder.state, *folder.results) if file.exists())
    try:
        record = Record(folder)  # Also where the report is new enough, since this is what warns of a damaged file.
        if not folder.report.exists() or folder.report.stat().st_mtime_ns <= newest:
            write_report(record)
    except InputError as error:
        print(f"warning: {redact(str(error))}", file=sys.stderr)


def write_report(record: Record) -> None:
    folder = record.folder
    charts = run_charts(record)
    tested = [sample for sample in record.samples if sample["split"] == "test"]
    settings = {key: value for key, value in record.run.shown_settings().items() if key != "origin"}
    try:
        write_csv(folder.path / "metrics.csv", _metrics_table(record.steps[folder.grpo.stage]))
        write_csv(folder.path / "eval_samples.csv", samples.table(record))
        write_bytes(folder.path / "curves.png", as_png(charts))
        write_page(
            folder.report,
            "run.html",
            record=record,
            regressions=regressions(record.evaluation) if record.evaluation else [],
            has_regressed=bool(record.evaluation and has_regressed(record.evaluation)),
            side_by_side=side_by_side(record.evaluation) if record.evaluation else [],
            gate=result_of(folder).gate,
            headline=_headline(record),
            tone=_tone(record),
            advice=advise(record),
            parts=sorted(record.evaluation.get("parts", []) if record.evaluation else [], key=_losses_first),
            charts=charts,
            part_charts=part_charts(record),
            describe_collapses=describe_collapses,
            samples=samples,
            states=states,
            tested=len(tested),
            mistakes={} if record.by_reward else samples.mistakes(tested),
            wrong=wrong_rows(record, [] if record.by_reward else tested),
            sections=samples.sections(record, tested),
            settings={key: value for key, value in flatten(settings).items() if value not in (None, [], {})},
        )
    except OSError as error:
        reason = full_disk_reason(error) or f"{error.filename}: {error.strerror}."
        raise InputError(f"The report cannot be written. {reason}") from error


def _metrics_table(steps: list[Metrics]) -> list[list[object]]:
    columns = list(dict.fromkeys(["step", *(name for line in steps for name in line)]))
    return [[*columns], *([line.get(name) for name in columns] for line in steps)]


def _tone(record: Record) -> str:
    if record.evaluation:
        return tone(record.evaluation)
    return "worse" if record.state["status"] == "failed" else "unclear"


def _headline(record: Record) -> str:
    if record.evaluation:
        return conclusion(record.evaluation)
    status = record.state["status"]
    if status == "finished" and record.state["data"]["rows"]["test"]:
        return "The run has finished, but its eval.json is missing. `eval` evaluates its model again."
    if status == "finished":
        return "Nothing was held out (eval.size=0), so the data cannot tell whether the model improved."
    ending = {"failed": "failed", "stopped": "was stopped"}.get(status, f"is {status}")
    taken = record.steps_taken()
    steps = f" after {taken}" if taken else ""
    return f"The run {ending}{steps}, so the data cannot tell yet whether the model improved."


def _losses_first(part: Part) -> tuple[float, bool, str, int]:
    """Single tools come after the broader parts, since there may be hundreds."""
    lost = min(part["gain"]["value"], 0) * part["n"] if part["gain"] else 0
    return round(lost), part["by"] == "tool", part["by"], -part["n"]
