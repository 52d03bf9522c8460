"""Draws charts with matplotlib, as SVG for the pages and as one PNG. Only drawing imports it, since jobs lack it."""

import io
import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any
from xml.etree import ElementTree

from markupsafe import Markup

from grpo_recipes.reports.charts import Chart
from grpo_recipes.system.secrets import redact

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

# style.css replaces the colours of the text and the grid, to suit a light or a dark page.
_STYLE = {
    "font.family": "DejaVu Sans",
    "font.size": 11,
    "text.parse_math": False,
    "svg.fonttype": "none",
    "grid.color": "#e1e3e6",
    "axes.axisbelow": True,
    "lines.solid_capstyle": "round",
}


def as_svg(chart: Chart, masked: Callable[[str], str] = redact) -> Markup:
    """`masked` takes out of a name what the page may not show."""
    with _figure(340 / 72, 190 / 72) as figure:
        _draw(figure.add_axes((0.15, 0.13, 0.82, 0.82)), chart)
        svg = ElementTree.fromstring(_save(figure, "svg"))
    for element in list(svg.iter()):
        element.tag = element.tag.rpartition("}")[2]  # HTML takes no namespace prefixes.
        link = element.attrib.pop("{http://www.w3.org/1999/xlink}href", None)
        if link:
            element.set("href", link)
        if element.tag == "g":  # Every chart numbers its groups alike, and a page's ids must differ.
            element.set("class", element.attrib.pop("id", ""))
    endings = [f"{masked(line.name)}: ends at {chart.last_value(line)}" for line in chart.lines]
    for curve, ending in zip(svg.findall(".//g[@class='curve']"), endings, strict=True):
        ElementTree.SubElement(curve, "title").text = ending
    svg[:] = svg.findall("g")  # The rest is metadata, and a style sheet that would apply to the whole page.
    label = f"{masked(chart.title)}, by {chart.axis}. {'. '.join(endings)}"
    svg.attrib = {"viewBox": svg.attrib["viewBox"], "role": "img", "aria-label": label}
    return Markup(ElementTree.tostring(svg, "unicode"))


def as_png(charts: Sequence[Chart], columns: int = 3) -> bytes:
    rows = max(1, math.ceil(len(charts) / columns))
    with _figure(max(4 * columns, 8), (2.6 if columns > 1 else 4) * rows) as figure:
        figure.subplots_adjust(0.06 if columns > 1 else 0.1, 0.2 / rows, 0.98, 1 - 0.15 / rows, 0.25, 0.5)
        if not charts:
            figure.text(0.5, 0.5, "No step has been trained.", ha="center")
        for number, chart in enumerate(charts, start=1):
            label = chart.axis if number > len(charts) - columns else ""
            axes = figure.add_subplot(rows, columns, number, xlabel=label)
            axes.set_title(redact(chart.title), loc="left", fontsize=11, y=1.02)
            _draw(axes, chart)
            if len(chart.lines) > 1:
                curves = [line for line in axes.lines if line.get_gid() == "curve"]
                axes.legend(curves, [redact(line.name) for line in chart.lines], frameon=False)
        return _save(figure, "png")


@contextmanager
def _figure(width: float, height: float) -> Iterator["Figure"]:
    """A bare Figure leaves a notebook's backend and open plots alone, and the user's matplotlibrc does not apply."""
    from matplotlib import figure, style

    with style.context(["default", _STYLE]):
        yield figure.Figure(figsize=(width, height))


def _save(figure: "Figure", kind: str) -> bytes:
    file = io.BytesIO()
    figure.savefig(file, format=kind, facecolor="none" if kind == "svg" else "white")
    return file.getvalue()


def _draw(axes: "Axes", chart: Chart) -> None:
    from matplotlib.ticker import MaxNLocator

    for line in chart.lines:
        style: dict[str, Any] = {"color": line.colour, "clip_on": False}
        if line.band:
            steps, lows, highs = zip(*line.band, strict=True)
            axes.fill_between(steps, lows, highs, alpha=0.14, linewidth=0, **style)
        axes.plot(*zip(*line.raw, strict=True), alpha=0.3, linewidth=1, **style)
        axes.plot(
            *zip(*line.points, strict=True), "-o", linewidth=2, markersize=5, markevery=[-1], gid="curve", **style
        )
    levels = MaxNLocator(4, steps=[1, 2, 2.5, 5, 10]).tick_values(*_shown_range(chart, *axes.dataLim.intervaly))
    last = max(chart.last_step, *(line.points[-1][0] for line in chart.lines)) or 1
    step_ticks = MaxNLocator(5, steps=[1, 2, 5, 10], integer=True).tick_values(0, last)
    axes.set(frame_on=False, xticks=step_ticks, xlim=(0, last), yticks=levels, ylim=(levels[0], levels[-1]))
    axes.xaxis.set_major_formatter("{x:.0f}")
    axes.yaxis.set_major_formatter(lambda value, _: f"{100 * value:.3g}%" if chart.is_share else f"{value:.4g}")
    axes.tick_params(bottom=False, left=False, pad=3)
    axes.grid(axis="y", clip_on=False)


def _shown_range(chart: Chart, low: float, high: float) -> tuple[float, float]:
    if chart.is_share:
        return (0, high) if chart.is_zoomed and 0 < high <= 0.2 else (0, 1)
    if low < high:
        return low, high
    # The curve is flat, or has no finite value.
    return (min(low, 0), max(high, 0)) if low == high != 0 else (0, 1)
