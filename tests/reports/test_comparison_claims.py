"""What `compare` may claim, and what it may overwrite."""

import pytest
import yaml

from grpo_recipes.reports.comparison import Comparison
from grpo_recipes.store.files import read_lines, write_lines
from tests.reports.test_comparison import variant  # noqa: F401
from tests.support import runs


@pytest.fixture
def make(variant):  # noqa: F811
    def make(name, test, other_rows=(), **trainer):
        folder = variant(name, test, 5, **trainer)
        samples = read_lines(folder.samples)
        write_lines(folder.samples, [s | {"answer": name} if n in other_rows else s for n, s in enumerate(samples)])
        return folder

    return make


def test_runs_without_a_row_in_common_are_not_ranked(make):
    comparison = Comparison([make("one", 15, beta=0.1), make("two", 0, range(25), beta=0.2)])
    assert comparison.best is None
    assert "share no test row" in comparison.conclusion()


def test_a_claim_leaves_out_the_run_that_shares_no_row(make):
    folders = [make("apart", 15, range(25), beta=0.3), make("good", 14, beta=0.1), make("bad", 0, beta=0.2)]
    conclusion = Comparison(folders).conclusion()
    assert " is good, with" in conclusion
    assert "clearly ahead of bad " in conclusion
    assert "No claim is made about apart" in conclusion


def test_the_order_follows_the_shared_rows(make):
    """The first is right in 9 rows that are its own, and the second in 6 of which 3 are shared."""
    easy, hard = make("easy", 9, [*range(9), *range(15, 25)], beta=0.1), make("hard", 12, beta=0.2)
    samples = read_lines(hard.samples)
    for sample in samples[:6]:
        sample["after"]["correct"] = False
    write_lines(hard.samples, samples)
    assert "is hard, with 50.0% (18.8% to 81.2%) on 6 test rows" in Comparison([easy, hard]).conclusion()


def test_runs_under_different_judges_are_not_ranked(make):
    strict, generous = make("strict", 0), make("generous", 15)
    settings = runs.stored_settings(generous)
    settings["reward"]["judge"] = {"_target_": "toy_task.generous"}
    generous.config.write_text(yaml.safe_dump(settings))
    comparison = Comparison([strict, generous])
    assert comparison.best is None
    assert "different judges" in comparison.conclusion()


def test_runs_are_called_by_their_names(make, cli, tmp_path):
    folders = [make("monday/run", 15, beta=0.1), make("friday/run", 0, beta=0.2)]
    output = " ".join(cli("compare", *(f.path for f in folders), f"out={tmp_path}/page.html").split())
    assert "is monday/run, with" in output
    for text in (output, (tmp_path / "page.html").read_text(), (tmp_path / "page.csv").read_text()):
        assert "friday/run" in text


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("page.html", "<title>Comparison</title><p>My own</p>"),
        ("page.html", ""),
        ("page.csv", "player,runs\r\nAda,100\r\n"),
        ("page.csv", "runs\r\n"),
    ],
)
def test_a_file_of_somebody_else_stays(finished, cli, tmp_path, name, content):
    (tmp_path / name).write_bytes(content.encode())
    assert "would be overwritten" in cli("compare", finished().path, f"out={tmp_path}/page.html", status=2)
    assert {file.name: file.read_bytes() for file in tmp_path.iterdir()} == {name: content.encode()}


def test_its_own_files_are_replaced(finished, cli, tmp_path):
    for _ in range(2):
        cli("compare", finished().path, f"out={tmp_path}/page.html")
