"""A run's report.html, curves.png, metrics.csv and eval_samples.csv."""

import json
import sys
from collections import Counter
from typing import Final

from pydantic import JsonValue

from grpo_recipes.core.errors import InputError
from grpo_recipes.core.example import portable_answer
from grpo_recipes.evaluation.harm import tone
from grpo_recipes.evaluation.wording import conclusion
from grpo_recipes.reports import states
from grpo_recipes.reports.advice import advise
from grpo_recipes.reports.charts import run_charts
from grpo_recipes.reports.output import write_csv, write_page
from grpo_recipes.reports.plot import as_png
from grpo_recipes.reports.record import Record
from grpo_recipes.store.files import write_bytes
from grpo_recipes.store.folder import RunFolder
from grpo_recipes.store.results import Part, Sample
from grpo_recipes.system.disk import full_disk_reason
from grpo_recipes.system.secrets import flatten, redact

_SHOWN, _SHOWN_UNCHANGED = 25, 5
_SIDES: Final = ("before", "after")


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
    columns = list(dict.fromkeys(["step", *(name for line in record.metrics for name in line)]))
    settings = {key: value for key, value in record.run.shown_settings().items() if key != "origin"}
    try:
        write_csv(folder.path / "metrics.csv", [columns, *([line.get(c) for c in columns] for line in record.metrics)])
        write_csv(folder.path / "eval_samples.csv", _sample_table(record))
        write_bytes(folder.path / "curves.png", as_png(charts))
        write_page(
            folder.report,
            "run.html",
            record=record,
            headline=_headline(record),
            tone=_tone(record),
            advice=advise(record),
            parts=sorted(record.evaluation.get("parts", []) if record.evaluation else [], key=_losses_first),
            charts=charts,
            states=states,
            tested=len(tested),
            mistakes={} if record.by_reward else _mistakes(tested),
            sections=_sections(record, tested),
            settings={key: value for key, value in flatten(settings).items() if value not in (None, [], {})},
        )
    except OSError as error:
        reason = full_disk_reason(error) or f"{error.filename}: {error.strerror}."
        raise InputError(f"The report cannot be written. {reason}") from error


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
    stage = {"failed": "failed", "stopped": "was stopped"}.get(status, f"is {status}")
    steps = f" after {taken}" if (taken := record.steps_taken()) else ""
    return f"The run {stage}{steps}, so the data cannot tell yet whether the model improved."


def _losses_first(part: Part) -> tuple[float, bool, str, int]:
    """Single tools come after the broader parts, since there may be hundreds."""
    lost = min(part["gain"]["value"], 0) * part["n"] if part["gain"] else 0
    return round(lost), part["by"] == "tool", part["by"], -part["n"]


def _mistakes(samples: list[Sample]) -> dict[str, dict[str, int]]:
    """By kind, then by side."""
    counts = {
        side: Counter(a["mistake"] or "wrong" for sample in samples if (a := sample[side]) and not a["correct"])
        for side in _SIDES
        if samples and samples[0][side]
    }
    kinds = sum(counts.values(), Counter[str]())
    return {kind.replace("_", " "): {side: counts[side][kind] for side in counts} for kind, _ in kinds.most_common()}


def _sections(record: Record, samples: list[Sample]) -> list[dict[str, object]]:
    groups = _by_reward(samples) if record.by_reward else _by_verdict(samples)
    sections: list[dict[str, object]] = []
    for title, found in groups.items():
        limit = _SHOWN_UNCHANGED if title.startswith(("Still", "Right")) else _SHOWN
        shown = [s | {"request": _request(record, s), "expected": _text(s["answer"])} for s in found[:limit]]
        sections += [{"title": title, "count": len(found), "samples": shown}] if found else []
    return sections


def _by_verdict(samples: list[Sample]) -> dict[str, list[Sample]]:
    titles = {
        (True, False): "Broken",
        (False, True): "Fixed",
        (False, False): "Still wrong",
        (True, True): "Still right",
        (None, False): "Wrong",
        (None, True): "Right",
    }
    return {
        title: [s for s in samples if (s["before"] and s["before"]["correct"], s["after"]["correct"]) == outcome]
        for outcome, title in titles.items()
    }


def _by_reward(samples: list[Sample]) -> dict[str, list[Sample]]:
    """The largest changes come first, since that is where a reward that was fooled shows."""

    def change(sample: Sample) -> float:
        return (sample["after"]["reward"] or 0) - ((sample["before"] and sample["before"]["reward"]) or 0)

    if samples and not samples[0]["before"]:
        return {"From the lowest reward up": sorted(samples, key=change)}
    ordered = sorted(samples, key=lambda sample: -abs(change(sample)))
    return {
        "Higher": [sample for sample in ordered if change(sample) > 0],
        "Lower": [sample for sample in ordered if change(sample) < 0],
        "Still the same": [sample for sample in ordered if not change(sample)],
    }


def _sample_table(record: Record) -> list[list[object]]:
    fields = ("completion", "reward") if record.by_reward else ("completion", "correct", "mistake")
    header = ["id", "split", "request", "expected", *(f"{side}_{name}" for side in _SIDES for name in fields)]
    rows: list[list[object]] = [[*header]]
    for sample in record.samples:
        answers = [dict(sample[side] or {}).get(name) for side in _SIDES for name in fields]
        rows.append([sample["id"], sample["split"], _request(record, sample), _text(sample["answer"]), *answers])
    return rows


def _request(record: Record, sample: Sample) -> str:
    example = record.examples.get((sample["split"], sample["id"]))
    requests = [message["content"] for message in example.messages if message["role"] == "user"] if example else []
    return requests[-1] if requests else sample["prompt"]


def _text(answer: JsonValue) -> str:
    return answer if isinstance(answer, str) else json.dumps(portable_answer(answer), ensure_ascii=False)
