"""Which curves there are, as plain numbers. plot.py draws them."""

import itertools
import re
import statistics
from collections.abc import Sequence
from dataclasses import dataclass, field

from grpo_recipes.evaluation.results import figures_of
from grpo_recipes.reports.record import Record
from grpo_recipes.store.results import value_of

WINDOW = 5
# Paul Tol's muted and vibrant schemes, which colour-blind readers can tell apart.
COLOURS = ("#0077bb", "#ee7733", "#009988", "#cc3311", "#aa4499", "#999933", "#33bbee", "#882255", "#777777")
Points = list[tuple[float, float]]

# By metric: the title, and whether it is a share.
_CURVES = {
    "full_match_rate": ("Full-match rate", True),
    "signal_rate": ("Groups with signal", True),
    "unscored_rate": ("Completions whose reward failed", True),
    "guided_rate": ("Groups taught by gold answers", True),
    "gold_loss": ("Loss on gold answers", False),
    "sampled_groups": ("Groups sampled", False),
    "kl": ("KL divergence", False),
    "entropy": ("Entropy", False),
    "grad_norm": ("Gradient norm", False),
    "completions/mean_length": ("Completion length (tokens)", False),
    "completions/clipped_ratio": ("Completions cut off", True),
    "clip_ratio/region_mean": ("Clipped updates", True),
    "episodes/turns": ("Turns per episode", False),
}
_SFT_CURVES = {
    "eval/accuracy": ("SFT: held-out accuracy", True),
    "eval/reward": ("SFT: held-out reward", False),
    "loss": ("SFT: loss", False),
    "mean_token_accuracy": ("SFT: tokens right", True),
}
_TOOL_METRIC = re.compile(r"tools/.+/(calls|failures)")


@dataclass(frozen=True)
class Line:
    """`raw` has the values before smoothing. `band` has each step with its low and high."""

    name: str
    points: Points
    colour: str = COLOURS[0]
    raw: Points = field(default_factory=list)
    band: list[tuple[float, float, float]] = field(default_factory=list)


@dataclass(frozen=True)
class Chart:
    title: str
    lines: list[Line]
    is_share: bool = False
    axis: str = "step"

    def last_value(self, line: Line) -> str:
        return format(line.points[-1][1], ".0%" if self.is_share else ".3g")


def rolling_mean(points: Points) -> Points:
    return [
        (step, statistics.fmean(value for _, value in points[max(0, index + 1 - WINDOW) : index + 1]))
        for index, (step, _) in enumerate(points)
    ]


def curves(records: Sequence[Record]) -> dict[str, tuple[str, bool]]:
    names = dict.fromkeys(name for record in records for line in record.metrics[:1] for name in line)
    terms = {name: (name[8:-5], False) for name in names if name.startswith("rewards/") and name.endswith("/mean")}
    tools = {
        name: (f"{name[6:].replace('/', ' ')} per episode", False) for name in names if _TOOL_METRIC.fullmatch(name)
    }
    return {"reward": ("Total reward", False), **terms, **_CURVES, **tools}


def run_charts(record: Record) -> list[Chart]:
    charts = []
    for name, (title, is_share) in _SFT_CURVES.items():
        if points := _sft_series(record, name):
            charts.append(Chart(title, [Line(title, _smoothed(name, points), COLOURS[1], raw=points)], is_share))
    charts += [held_out] if (held_out := _held_out_chart(record)) else []
    for name, (title, is_share) in curves([record]).items():
        if points := record.series(name):
            charts.append(Chart(title, [Line(title, rolling_mean(points), raw=points)], is_share))
    return charts


def pooled_charts(groups: dict[str, list[Record]]) -> list[Chart]:
    """One line for each group: the mean of its seeds, in a band from the lowest to the highest."""
    every = [record for records in groups.values() for record in records]
    charts = []
    of_grpo = {"eval/accuracy": ("Held-out accuracy", True), "eval/reward": ("Held-out reward", False)} | curves(every)
    kinds = [(_sft_series, *pair) for pair in _SFT_CURVES.items()] + [
        (Record.series, *pair) for pair in of_grpo.items()
    ]
    for series, name, (title, is_share) in kinds:
        lines = []
        for number, (label, records) in enumerate(groups.items()):
            by_step: dict[float, list[float]] = {}
            for points in (series(record, name) for record in records):
                for step, value in _smoothed(name, points):
                    by_step.setdefault(step, []).append(value)
            if steps := sorted(by_step.items()):
                band = [(step, min(values), max(values)) for step, values in steps if len(values) > 1]
                means = [(step, statistics.fmean(values)) for step, values in steps]
                lines.append(Line(label, means, COLOURS[number % len(COLOURS)], band=band))
        charts += [Chart(title, lines, is_share)] if lines else []
    return charts


def _sft_series(record: Record, name: str) -> Points:
    return [(line["step"], line[name]) for line in record.sft_metrics if line.get(name) is not None]


def _smoothed(name: str, points: Points) -> Points:
    return points if name.startswith("eval/") else rolling_mean(points)


def _held_out_chart(record: Record) -> Chart | None:
    measure = "reward" if record.series("eval/reward") else "accuracy"
    figures = {
        line["step"]: [line[f"eval/{name}"] for name in (measure, "low", "high")]
        for line in record.metrics
        if f"eval/{measure}" in line
    }
    if not figures:
        return None
    rows = record.state["data"]["rows"]
    split = "validation" if rows["validation"] else "test"
    baseline, units = record.baseline[rows["test"] if rows["validation"] else 0 :], record.units(split)
    stages = record.evaluation.get("stages", []) if record.evaluation else []
    if start := next((one for one, following in itertools.pairwise(stages[1:]) if following["name"] == "grpo"), None):
        at_first = start.get("validation", start)
        figures = {0: [value_of(at_first), at_first["low"], at_first["high"]]} | figures
    elif baseline and len(baseline) == len(units) and next(iter(record.run.method.stages)) == "grpo":
        untrained = figures_of(baseline, units, measure == "reward")
        figures = {0: [value_of(untrained), untrained["low"], untrained["high"]]} | figures
    title = f"{measure.capitalize()} on the {split} rows"
    points, band = [(s, v[0]) for s, v in figures.items()], [(s, v[1], v[2]) for s, v in figures.items()]
    return Chart(title, [Line(title, points, COLOURS[2], band=band)], is_share=measure == "accuracy")
