import csv
import shlex

import pytest

from grpo_recipes.launch.execute import checked_plan
from grpo_recipes.reports.charts import rolling_mean
from grpo_recipes.store.files import read_lines, write_lines
from tests.support import runs

MARKUP = "</pre><script>alert(1)</script><img src=x.png>"


def table(file):
    with file.open(newline="") as text:
        return list(csv.DictReader(text))


def style(page, selector, name):
    return page.locator(selector).first.evaluate(f"element => getComputedStyle(element).{name}")


def test_the_page_says_whether_the_model_improved_and_draws_its_curves(finished, open_page, tmp_path):
    folder = finished("strategy=lora", *runs.TWO_RANKS)
    page, gain = open_page(folder.report), folder.read_evaluation()["gain"]
    assert page.inner_text("h1").startswith(f"The model improved: {100 * gain['value']:+.1f} points on 15")
    titles = " ".join(page.locator("figcaption").all_inner_texts())
    for title in ("Total reward", "share", "Full-match", "KL", "Entropy", "Gradient", "length", "cut off", "signal"):
        assert title in titles
    curves = page.locator(".curve > path").all()
    assert len(curves) == page.locator("figure").count()
    for curve in curves:
        assert curve.get_attribute("d").count("L") + 1 == 12
        assert curve.bounding_box()["width"] > 150
    ids = page.locator("[id]").evaluate_all("all => all.map(element => element.id)")
    assert len(ids) == len(set(ids))
    for scheme in ("light", "dark"):
        page.emulate_media(color_scheme=scheme)
        assert style(page, "svg text", "fill") == style(page, ".muted", "color")
        assert style(page, "svg .ytick_1 path", "stroke") == style(page, ".card", "borderTopColor")
    assert f"Fixed {gain['fixed']} test rows" in page.locator("h2").all_inner_texts()
    assert [float(row["reward"]) for row in table(folder.path / "metrics.csv")] == [
        line["reward"] for line in folder.read_metrics()
    ]
    assert (folder.path / "curves.png").read_bytes().startswith(b"\x89PNG")

    _, *overrides, _config_dir = shlex.split(page.inner_text("#command"))
    again = checked_plan(runs.compose(*overrides, f"output_dir={tmp_path}/again")).run
    assert again.to_settings() | {"output_dir": str(folder.path)} == runs.stored_settings(folder)


def test_a_models_text_stays_text_and_secrets_stay_out(finished, copy_of, cli, open_page, monkeypatch):
    folder = copy_of(finished())
    monkeypatch.setenv("HF_TOKEN", "a<secret>value")
    samples = read_lines(folder.samples)
    samples[0]["before"] |= {"completion": "=1+1", "correct": True}
    samples[0]["after"] |= {"completion": f"{MARKUP} a<secret>value \ud800", "correct": False, "mistake": "wrong_tool"}
    write_lines(folder.samples, samples)
    cli("report", folder.path)
    page = open_page(folder.report)
    assert f"{MARKUP} <HF_TOKEN>" in page.inner_text("body")
    assert not page.locator("script, img").count()
    assert "wrong tool" in page.inner_text(".mistakes")
    assert table(folder.path / "eval_samples.csv")[0]["before_completion"] == "'=1+1"


@pytest.mark.parametrize(("status", "steps"), [("failed", 0), ("stopped", 1), ("running", 5)])
def test_an_unfinished_run_says_that_the_data_cannot_tell(finished, copy_of, cli, open_page, status, steps):
    folder = copy_of(finished())
    folder.evaluation.unlink()
    folder.samples.unlink()
    folder.grpo.rewind(steps)
    folder.update_state(status=status, reason=MARKUP)
    cli("report", folder.path)
    page = open_page(folder.report)
    assert f"{status} after {steps} of 12 steps, so the data cannot tell" in page.inner_text("h1")
    assert MARKUP in page.inner_text(".warning")
    assert bool(page.locator("svg").count()) == bool(steps)


def test_a_damaged_folder_is_named(finished, copy_of, cli):
    folder = copy_of(finished())
    folder.metrics.write_text("{\n")
    assert "cannot be read" in cli("report", folder.path, status=2)


def test_the_rolling_mean_covers_the_last_five_steps():
    assert [mean for _, mean in rolling_mean([(n, n) for n in range(1, 8)])] == [1, 1.5, 2, 2.5, 3, 4, 5]
