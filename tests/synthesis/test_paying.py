"""The estimate, the budget, resuming, and the file that is written."""

import itertools
import re

import pytest

from grpo_recipes.synthesis.progress import Progress
from tests.support.teacher import read_rows, teacher


def test_a_dry_run_prints_tokens_and_cost_and_asks_nothing(synthesize, listed, out):
    prices = ["teacher.input_price=10", "teacher.output_price=100"]
    printed, server = synthesize(teacher(), listed, *prices, "rows=40", "dry_run=true")
    assert not server.requests and not list(out.parent.glob("rows.*"))
    figures = re.search(r"(\d+) requests, ([\d,]+) tokens read and ([\d,]+) written, for \$([\d.]+)", printed)
    requests, read, written, price = (float(text.replace(",", "")) for text in figures.groups())
    assert price == pytest.approx((10 * read + 100 * written) / 1e6, abs=0.005)
    _, server = synthesize(teacher(), listed, "rows=40")
    assert requests / 2 < len(server.requests) < requests * 2


@pytest.mark.parametrize(
    "budget", [["budget_tokens=2500"], ["budget=0.0025", "teacher.input_price=1", "teacher.output_price=1"]]
)
def test_the_budget_holds_over_all_commands(synthesize, listed, out, budget):
    limits = [listed, "teacher.max_tokens=50", "teacher.concurrency=2", *budget]
    printed, server = synthesize(teacher(), *limits, status=3)
    assert "could exceed the budget" in printed and read_rows(out)
    _, again = synthesize(teacher(), *limits, status=3)
    # The server reports 13 tokens for each request.
    assert 1000 < 13 * len(server.requests + again.requests) <= 2500


def test_a_server_that_reports_no_usage_is_held_to_the_budget(synthesize, listed):
    honest = teacher()

    def without_usage(request):
        return lambda handler: handler.send(200, {"choices": [{"message": honest(request)}]})

    _, server = synthesize(without_usage, listed, "teacher.max_tokens=50", "budget_tokens=2500", status=3)
    assert 3 < len(server.requests) < 15


def test_an_interrupted_command_gives_the_same_rows_and_pays_for_nothing_twice(synthesize, python, states, out):
    settings = [python, states, "rows=20", "teacher.retries=0"]
    whole = out.with_name("whole.jsonl")
    _, unbroken = synthesize(teacher(), *settings, f"out={whole}")

    honest, count = teacher(), itertools.count()
    _, first = synthesize(lambda request: honest(request) if next(count) < 31 else 500, *settings, status=1)
    assert 0 < len(read_rows(out)) < 20
    with out.with_name("rows.jsonl.progress").open("a") as progress:
        progress.write('{"subject": "cut off by a kill')
    _, second = synthesize(honest, *settings)
    assert read_rows(out) == read_rows(whole)
    assert first.requests[:31] + second.requests == unbroken.requests

    _, third = synthesize(honest, *settings)
    assert not third.requests
    synthesize(honest, *settings, "rows=26")
    assert read_rows(out)[:20] == read_rows(whole) and len({row["id"] for row in read_rows(out)}) == 26


def test_a_file_that_was_edited_or_is_about_other_tools_is_not_replaced(synthesize, listed, python, states, out):
    synthesize(teacher(), listed, "rows=4")
    assert "would be replaced" in synthesize(teacher(), python, states, status=2)[0]
    edited = "".join(out.read_text().splitlines(keepends=True)[1:])
    out.write_text(edited)
    printed, server = synthesize(teacher(), listed, "rows=8", status=2)
    assert "would be replaced" in printed and out.read_text() == edited and not server.requests


def test_two_commands_do_not_write_one_file(synthesize, listed, out):
    with Progress(out, "another"):
        assert "Another command is writing" in synthesize(teacher(), listed, status=2)[0]


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ("rows=many", "rows='many'"),
        ("rows=0", "rows='0'"),
        ("budget=5", "needs teacher.input_price and teacher.output_price"),
        ("teacher.endpoint=null", "teacher.endpoint: name the teacher's server"),
        ("dataset.tools=null", "`synthesize` needs tools"),
        ("examples=absent.txt", "examples=absent.txt cannot be read"),
        ("states=absent.jsonl", "states are for live tools"),
        ("out=.", "is a folder"),
    ],
)
def test_bad_options_are_refused_before_any_request(synthesize, listed, setting, message):
    printed, server = synthesize(teacher(), listed, setting, status=2)
    assert message in printed and not server.requests
