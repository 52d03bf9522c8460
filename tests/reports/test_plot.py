import math
from xml.etree import ElementTree

import matplotlib
import pytest

from grpo_recipes.reports.charts import Chart, Line
from grpo_recipes.reports.plot import as_png, as_svg


def chart(*values, name="reward", is_share=False):
    return Chart(name, [Line(name, list(enumerate(values, start=1)))], is_share)


def levels(chart):
    groups = ElementTree.fromstring(as_svg(chart)).iter("g")
    return [group.findtext(".//text") for group in groups if group.get("class").startswith("ytick")]


@pytest.mark.parametrize(
    ("values", "is_share", "lowest", "highest"),
    [
        ((0.3, 1.9), False, "0", "2"),
        ((6, 6), False, "0", "6"),
        ((-2,), False, "-2", "0"),
        ((0, 0), False, "0", "1"),
        ((0.3, math.inf, math.nan, 1.9), False, "0", "2"),
        ((math.nan,), False, "0", "1"),
        ((0.4, 0.5), True, "0%", "100%"),
        ((0.01, 0.04), True, "0%", "4%"),
        ((0, 0), True, "0%", "100%"),
    ],
)
def test_the_axis_covers_the_finite_values(values, is_share, lowest, highest):
    found = levels(chart(*values, is_share=is_share))
    assert (found[0], found[-1]) == (lowest, highest)


def test_a_name_stays_text_and_a_secret_stays_out(monkeypatch):
    monkeypatch.setenv("HF_TOKEN", "a<secret>value")
    text = r'$\nonsense{$ "></svg><script>'
    named, redacted = (chart(1, 2, name=f"{text} {end}") for end in ("a<secret>value", "<HF_TOKEN>"))
    svg = ElementTree.fromstring(as_svg(named))
    assert svg.findtext(".//title") == f"{text} <HF_TOKEN>: ends at 2"
    assert svg.get("role") == "img"
    assert svg.get("aria-label").count(f"{text} <HF_TOKEN>") == 2
    assert as_png([named]) == as_png([redacted]) != as_png([chart(1, 2)])


def test_the_users_matplotlib_settings_neither_apply_nor_change():
    expected = as_png([chart(1, 2)]), levels(chart(1, 2))
    with matplotlib.rc_context({"text.usetex": True, "savefig.bbox": "tight", "axes.facecolor": "black"}):
        assert (as_png([chart(1, 2)]), levels(chart(1, 2))) == expected
        assert matplotlib.rcParams["text.usetex"]
