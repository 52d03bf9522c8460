"""Which curves there are, as plain numbers. plot.py draws them."""

import itertools
import re
import statistics
from collections.abc import Sequence
from dataclasses import dataclass, field

from grpo_recipes.evaluation.results import figures_of
from grpo_recipes.reports.part_history import PartHistory, joined, total
from grpo_recipes.reports.record import Record
from grpo_recipes.store.results import Interval, value_of
from grpo_recipes.store.steps import StepLog

WINDOW = 5
_MOST_PART_CHARTS = 12
# Paul Tol's muted and vibrant schemes, which colour-blind readers can tell apart.
COLOURS = ("#0077bb", "#ee7733", "#009988", "#cc3311", "#aa4499", "#999933", "#33bbee", "#882255", "#777777")
Points = list[tuple[float, float]]
# By metric: the title, and whether it is a share.
Curves = dict[str, tuple[str, bool]]

_HELD_OUT_CURVES = {"eval/accuracy": ("Held-out accuracy", True), "eval/reward": ("Held-out reward", False)}
_MAIN_CURVES = {
    "full_match_rate": ("Full-match rate", True),
    "signal_rate": ("Groups with signal", True),
    "unscored_rate": ("Completions whose reward failed", True),
    "guided_rate": ("Groups taught by gold answers", True),
    "gold_loss": ("Loss on gold answers", False),
    "sampled_groups": ("Groups sampled", False),
    "teacher_kl": ("KL divergence from the teacher", False),
    "kl": ("KL divergence", False),
    "entropy": ("Entropy", False),
    "grad_norm": ("Gradient norm", False),
    "completions/mean_length": ("Completion length (tokens)", False),
    "completions/clipped_ratio": ("Completions cut off", True),
    "clip_ratio/region_mean": ("Clipped updates", True),
    "episodes/turns": ("Turns per episode", False),
}
# Of any other stage, whose name goes before the title.
_STAGE_CURVES = {
    "eval/accuracy": ("held-out accuracy", True),
    "eval/reward": ("held-out reward", False),
    "loss": ("loss", False),
    "mean_token_accuracy": ("tokens right", True),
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
    # Where the axis ends, if that is beyond the lines.
    last_step: float = 0
    # Small shares get an axis of their own, unless the chart is read beside others of its kind.
    is_zoomed: bool = True

    def last_value(self, line: Line) -> str:
        return format(line.points[-1][1], ".0%" if self.is_share else ".3g")


def rolling_mean(points: Points) -> Points:
    return [
        (step, statistics.fmean(value for _, value in points[max(0, index + 1 - WINDOW) : index + 1]))
        for index, (step, _) in enumerate(points)
    ]


def run_charts(record: Record) -> list[Chart]:
    charts = []
    for log in record.folder.step_logs:
        if log.is_main:
            charts += _held_out_charts(record, log.stage)
        colour = COLOURS[0] if log.is_main else COLOURS[1]
        for metric, (title, is_share) in _curves(log, [record]).items():
            points = record.series(log.stage, metric)
            if points:
                charts.append(Chart(title, [Line(title, _smoothed(metric, points), colour, raw=points)], is_share))
    return charts


def part_charts(record: Record) -> list[Chart]:
    """Those that collapsed come first. Of many parts, the ones that were sampled least share the last chart."""
    collapsed = {collapse.name for collapse in record.collapses}
    histories = sorted(record.part_histories, key=lambda history: history.name not in collapsed)
    if len(histories) > _MOST_PART_CHARTS:
        rest = histories[_MOST_PART_CHARTS - 1 :]
        histories = [*histories[: _MOST_PART_CHARTS - 1], joined(f"{len(rest)} more parts", rest)]
    last_step = max((history.steps[-1] for history in histories), default=0)
    return [_part_chart(history, history.name in collapsed, last_step) for history in histories]


def _part_chart(history: PartHistory, has_collapsed: bool, last_step: int) -> Chart:
    title = f"{history.name} (collapsed)" if has_collapsed else history.name
    raw: Points = []
    pooled: Points = []
    for place, step in enumerate(history.steps):
        raw.append((step, history.counts[place].share))
        pooled.append((step, total(history.counts[max(0, place + 1 - WINDOW) : place + 1]).share))
    colour = COLOURS[3] if has_collapsed else COLOURS[2]
    return Chart(title, [Line(title, pooled, colour, raw)], is_share=True, last_step=last_step, is_zoomed=False)


def pooled_charts(groups: dict[str, list[Record]]) -> list[Chart]:
    """One line for each group of runs."""
    every = [record for records in groups.values() for record in records]
    charts = []
    for log in every[0].folder.step_logs:
        for metric, (title, is_share) in (_HELD_OUT_CURVES | _curves(log, every)).items():
            lines = [
                _pooled_line(label, colour, [_smoothed(metric, run.series(log.stage, metric)) for run in records])
                for (label, records), colour in zip(groups.items(), itertools.cycle(COLOURS))
            ]
            lines = [line for line in lines if line.points]
            if lines:
                charts.append(Chart(title, lines, is_share))
    return charts


def _curves(log: StepLog, records: Sequence[Record]) -> Curves:
    if not log.is_main:
        stage = log.stage.upper()
        return {metric: (f"{stage}: {title}", is_share) for metric, (title, is_share) in _STAGE_CURVES.items()}
    terms: Curves = {}
    tools: Curves = {}
    for metric in (name for record in records for line in record.steps[log.stage][:1] for name in line):
        if metric.startswith("rewards/") and metric.endswith("/mean"):
            terms[metric] = (metric.removeprefix("rewards/").removesuffix("/mean"), False)
        elif _TOOL_METRIC.fullmatch(metric):
            tools[metric] = (f"{metric.removeprefix('tools/').replace('/', ' ')} per episode", False)
    return {"reward": ("Total reward", False), **terms, **_MAIN_CURVES, **tools}


def _pooled_line(label: str, colour: str, seeds: Sequence[Points]) -> Line:
    """The mean of the seeds, in a band from the lowest to the highest."""
    by_step: dict[float, list[float]] = {}
    for step, value in itertools.chain(*seeds):
        by_step.setdefault(step, []).append(value)
    steps = sorted(by_step.items())
    means = [(step, statistics.fmean(values)) for step, values in steps]
    band = [(step, min(values), max(values)) for step, values in steps if len(values) > 1]
    return Line(label, means, colour, band=band)


def _smoothed(metric: str, points: Points) -> Points:
    return points if metric.startswith("eval/") else rolling_mean(points)


def _held_out_charts(record: Record, stage: str) -> list[Chart]:
    """One, if the stage was evaluated while it trained."""
    measure = "reward" if record.series(stage, "eval/reward") else "accuracy"
    figures = {
        line["step"]: (line[f"eval/{measure}"], line["eval/low"], line["eval/high"])
        for line in record.steps[stage]
        if f"eval/{measure}" in line
    }
    if not figures:
        return []
    split = "validation" if record.state["data"]["rows"]["validation"] else "test"
    start = _figures_before(record, stage, split, by_reward=measure == "reward")
    if start:
        figures = {0: (value_of(start), start["low"], start["high"])} | figures
    points = [(step, value) for step, (value, _, _) in figures.items()]
    band = [(step, low, high) for step, (_, low, high) in figures.items()]
    title = f"{measure.capitalize()} on the {split} rows"
    return [Chart(title, [Line(title, points, COLOURS[2], band=band)], is_share=measure == "accuracy")]


def _figures_before(record: Record, stage: str, split: str, by_reward: bool) -> Interval | None:
    """Those of the model that the stage began with."""
    # The baseline holds the test rows, and then the validation rows.
    start = record.state["data"]["rows"]["test"] if split == "validation" else 0
    units = record.units(split)
    baseline = record.baseline[start : start + len(units)]
    for earlier, later in itertools.pairwise(record.stage_results[1:]):
        if later["name"] == stage:
            return earlier.get("validation", earlier)
    is_first = next(iter(record.run.method.stages)) == stage
    if is_first and baseline and len(baseline) == len(units):
        return figures_of(baseline, units, by_reward)
    return None
