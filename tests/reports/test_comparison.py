import csv
import itertools
from fractions import Fraction

import pytest
import yaml

from grpo_recipes.evaluation.statistics import holm, paired_gain
from grpo_recipes.reports.comparison import Comparison
from grpo_recipes.store.files import read_lines, write_lines
from tests.support import runs


@pytest.fixture
def variant(finished, copy_of):
    """A copy of a real run, with other settings and with its first rows of each split correct."""

    def make(name, test, validation=None, seed=1, **trainer):
        folder = copy_of(finished("eval.validation_size=10"), name)
        settings = runs.stored_settings(folder) | {"seed": seed}
        settings["trainer"] |= trainer
        folder.config.write_text(yaml.safe_dump(settings))
        samples = read_lines(folder.samples)
        for number, sample in enumerate(samples):
            sample["after"]["correct"] = number < test if number < 15 else number - 15 < (validation or 0)
        write_lines(folder.samples, samples[:15] if validation is None else samples)
        return folder

    return make


def test_the_winner_is_chosen_on_validation_rows_even_where_another_has_the_better_test(variant):
    comparison = Comparison([variant("lucky", 15, 4, beta=0.1), variant("chosen", 3, 9, beta=0.2)])
    assert comparison.best.label == "chosen"
    assert not comparison.warnings
    assert "20.0% (7.0% to 45.2%) on 15 test rows" in comparison.conclusion()
    assert "clearly behind lucky" in comparison.conclusion()


def test_seeds_are_pooled_and_only_what_differs_is_shown(variant, cli, tmp_path, open_page):
    formula = "=SUM(A1)<script>alert(1)</script>"
    folders = [variant("a1", 15, 9, run_name=formula), variant("a2", 12, 9, seed=2, run_name=formula)]
    folders += [variant("b1", 3, 2, run_name="b"), variant("b2", 0, 2, seed=2, run_name="b")]
    output = cli("compare", *(folder.path for folder in folders), f"out={tmp_path}/page.html")
    assert max(map(len, output.splitlines()[:-1])) <= 80
    assert f"1: trainer.run_name={formula} (2 finished" in output
    assert "clearly ahead" in " ".join(output.split())
    assert "learning_rate" not in output
    assert "Warning" not in output
    lucky = variant("b3", 13, 2, seed=3, run_name="b")
    assert "A seed of trainer.run_name=b did as well" in Comparison([*folders, lucky]).warnings[0]
    with (tmp_path / "page.csv").open(newline="") as text:
        best, other = csv.DictReader(text)
    assert (best["trainer.run_name"], best["runs"], best["test after"][:5]) == (f"'{formula}", "2 finished", "90.0%")
    assert other["against the best"].startswith("'-80.0")
    assert float(other["p"]) == pytest.approx(2 / 2**15, rel=0.05)
    page = open_page(tmp_path / "page.html")
    assert formula in page.inner_text("h1")
    assert not page.locator("script").count()
    assert page.locator("figure").first.locator(".curve").count() == 2


def test_a_groups_choice_stands_for_its_settings(finished):
    comparison = Comparison([finished(f"strategy={name}", *runs.TWO_RANKS) for name in ("lora", "zero3")])
    assert [list(candidate.settings) for candidate in comparison.candidates] == [["strategy"]] * 2
    assert "Set eval.validation_size" in comparison.warnings[0]


def test_runs_on_different_rows_get_a_warning(variant):
    first, second = variant("first", 15, 5, beta=0.1), variant("second", 0, 1, beta=0.2)
    samples = read_lines(second.samples)
    write_lines(second.samples, [sample | {"answer": "no"} for sample in samples[:12]] + samples[12:])
    comparison = Comparison([first, second])
    assert "different test rows" in comparison.warnings[0]
    assert comparison.candidates[1].against_best["broken"] == 3


def test_the_pooled_test_counts_every_way_to_flip_the_signs():
    before = [Fraction(n, 2) for n in (0, 1, 2, 0, 1, 0, 2, 0)]
    after = [Fraction(n, 3) for n in (3, 2, 2, 1, 3, 0, 3, 2)]
    differences = [new - old for old, new in zip(before, after, strict=True)]
    sums = [abs(sum(signed)) for signed in itertools.product(*((d, -d) for d in differences))]
    assert paired_gain(before, after, range(8))["p"] == pytest.approx(
        sum(s >= abs(sum(differences)) for s in sums) / len(sums)
    )


def test_the_turns_of_a_conversation_count_once(variant):
    first, second = variant("first", 15, 5, beta=0.1), variant("second", 0, 1, beta=0.2)
    assert "clearly ahead" in Comparison([first, second]).conclusion()
    for folder in (first, second):
        runs.join_conversations(folder)
    comparison = Comparison([first, second])
    assert comparison.candidates[1].against_best["p"] == 1
    assert comparison.best.accuracy("test")["low"] < 0.3


def test_holm():
    assert holm([0.04, 0.01, 0.03]) == pytest.approx([0.06, 0.03, 0.06])
