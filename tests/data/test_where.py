"""`dataset.where`, and the columns that mark an outcome."""

import csv
import json
import re
import shlex

import datasets
import pytest

from grpo_recipes import InputError, compose
from tests.support.logs import calls, chat, says, user
from tests.support.runs import write_jsonl

COLUMNS = [
    {"User Rating": 5, "fine": True, "zip": "02134", "info": {"env": "prod", "try": 1}, "tags": ["a"], "by": "Zoë"},
    {"User Rating": 2, "fine": False, "zip": "2134", "info": {"env": "test", "try": 2}, "tags": ["b"], "by": "x, y"},
    {"User Rating": None, "fine": True, "zip": "9", "info": {"env": "prod", "try": 10}, "tags": None, "by": None},
]


def log(*columns):
    return [chat(user(f"Cancel {number}."), calls(number), **each) for number, each in enumerate(columns)]


def save(rows, path):
    if path.suffix == ".jsonl":
        return write_jsonl(path, rows)
    if path.suffix == ".parquet":
        datasets.Dataset.from_list(rows).to_parquet(path)
        return path
    with path.open("w", encoding="utf-8", newline="") as file:
        table = csv.DictWriter(file, dict.fromkeys(name for row in rows for name in row))
        table.writeheader()
        for row in rows:
            table.writerow({name: json.dumps(c) if isinstance(c, dict | list) else c for name, c in row.items()})
    return path


@pytest.fixture
def load(tmp_path):
    def read(rows, *overrides, suffix=".jsonl"):
        path = save(rows, tmp_path / f"log{suffix}")
        return compose("dataset=file", f"dataset.path={path}", *overrides).load_examples()

    return read


def kept(found):
    return [int(example.id.partition("#")[0]) for example in found.examples]


@pytest.mark.parametrize(
    ("where", "rows"),
    [
        ("user_rating >= `4`", [0]),
        ('"User Rating">=4 || user_rating==null', [0, 2]),
        ("fine", [0, 2]),
        ("!fine", [1]),
        ("fine==true && info.try>1", [2]),
        ("zip=='02134'", [0]),
        ("info.env != 'test'", [0, 2]),
        ("!contains(tags, 'b')", [0, 2]),
        ("tags[0] == 'b'", [1]),
        ("by == 'x, y' || by == 'Zoë'", [0, 1]),
    ],
)
def test_an_expression_as_people_type_it_keeps_the_same_rows_of_any_file(load, where, rows):
    for suffix in (".jsonl", ".csv", ".parquet"):
        found = load(log(*COLUMNS), f"dataset.where={where}", "dataset.ignore_columns=[user_rating]", suffix=suffix)
        assert kept(found) == rows, suffix
        assert len(found.dropped) == 3 - len(rows)


@pytest.mark.parametrize(
    ("where", "message"),
    [
        ("user_ratign > 3", "no row has `user_ratign`. Did you mean user_rating?"),
        ("info.evn != 'test'", "no row has `evn`. Did you mean env?"),
        ("info.env != test", "no row has `test`.*single quotes"),
        ("info.env != 'Test'", "no row has 'Test'. Did you mean 'test'?"),
        ("user_rating > 5", "keeps none of the 3 rows. user_rating has 5, 2, null"),
        ("user_rating = 5", "not a JMESPath expression.*Compare with =="),
        ("fine and zip", "not a JMESPath expression"),
        ("user_rating >", "not a JMESPath expression"),
        ("contain(tags, 'a')", "Unknown function: contain"),
        ("info.env != 'staging'", "user_rating marks an outcome"),
        ("user_rating != 'bad'", "user_rating marks an outcome"),
    ],
)
def test_a_slip_in_the_expression_is_named(load, where, message):
    with pytest.raises(InputError, match=message):
        load(log(*COLUMNS), f"dataset.where={where}")


def test_an_expression_that_leaves_nothing_out_is_a_warning(load):
    found = load(log({"env": "prod"}), "dataset.where=env != 'test'")
    assert "leaves out none of the 1 rows. env has 'prod'." in found.warnings[0]
    found = load(log({"env": "prod", "n": 1}, {"env": "prod", "n": 2}), "dataset.where=n > 1 && env != 'test'")
    assert "no row has 'test'." in found.warnings[0]


@pytest.mark.parametrize(
    ("good", "bad"),
    [
        ({"reward": 1.0}, {"reward": 0.0}),
        ({"feedback": "thumbs_up"}, {"feedback": "thumbs_down"}),
        ({}, {"feedback": "thumbs_down"}),
        ({"userRating": 5}, {"userRating": 1}),
        ({"Task success": True}, {"Task success": False}),
        ({"resolved": "Yes"}, {"resolved": "No"}),
        ({"status": "done"}, {"status": "failed"}),
        ({"escalated": False}, {"escalated": True}),
        ({"error": None}, {"error": "The agent crashed."}),
        ({"clicked": "👍"}, {"clicked": "👎"}),
        ({"metadata": {"csat": 5}}, {"metadata": {"csat": 2}}),
        ({"metadata.csat": 5}, {"metadata.csat": 2}),
        ({"feedback": {"value": 1, "by": "a"}}, {"feedback": {"value": -1, "by": "b"}}),
        ({"scores": [{"name": "ok", "value": 1}]}, {"scores": [{"name": "ok", "value": 0}]}),
        ({"tags": ["web"]}, {"tags": ["web", "thumbs-down"]}),
        ({}, {"messages": [user("Hi."), says("No.") | {"feedback": "negative"}]}),
    ],
)
@pytest.mark.parametrize("suffix", [".jsonl", ".csv"])
def test_an_outcome_is_refused_with_advice_that_works(load, good, bad, suffix):
    rows = [row | columns for row, columns in zip(log({}, {}), (good, bad), strict=True)]
    with pytest.raises(InputError, match="marks an outcome or a rating") as refusal:
        load(rows, suffix=suffix)
    where, ignore = re.search(r"as with (\".*\"), or add ('.*')", str(refusal.value)).groups()
    assert kept(load(rows, *shlex.split(where), suffix=suffix)) == [0]
    assert kept(load(rows, *shlex.split(ignore), suffix=suffix)) == [0, 1]


def test_a_cell_that_is_no_number_is_named(load):
    rows = log({"rating": "\uff14,5"}, {"rating": "4 stars"}, {"rating": ""})
    found = load(rows, "dataset.where=rating >= 4", suffix=".csv")
    assert kept(found) == [0]
    assert "1 values cannot be compared, such as '4 stars' with 4" in found.warnings[0]


def test_one_failure_is_found_however_late_and_a_log_of_failures_too(load):
    for rows in (log(*[{"reward": 1}] * 300, {"reward": 0}), log({"reward": 0})):
        with pytest.raises(InputError, match="reward marks an outcome"):
            load(rows)


@pytest.mark.parametrize(
    "columns",
    [
        [{"reward": 1}, {"reward": 1}],
        [{"feedback": "thumbs_up"}, {"feedback": "good"}, {"feedback": None}],
        [{"status": "open"}, {"status": "closed"}],
        [{"error": None, "escalated": False}],
        [{"auto_review": False}, {"auto_review": False}],
        [{"metadata": {"needsReview": "false"}}],
        [{"score_chosen": 8, "chosen_rating": 4}, {"score_chosen": 7, "chosen_rating": 5}],
        [{"product": {"rating": 2}}, {"product": {"rating": 5}}],
    ],
)
def test_a_column_that_marks_no_row_as_worse_is_no_obstacle(load, columns):
    assert len(load(log(*columns)).examples) == len(columns)


@pytest.mark.parametrize(
    "columns",
    [
        [{"success": False}, {"success": False}],
        [{"feedback": {"ok": False}}],
        [{"status": "failed"}, {"status": "failed"}],
        [{"ok": False}, {"ok": True}],
        [{"ok": False}, {}],
    ],
)
def test_a_flag_that_differs_or_surely_means_failure_is_refused(load, columns):
    with pytest.raises(InputError, match="marks an outcome"):
        load(log(*columns))


def test_whole_conversations_are_refused_and_filtered_alike(load):
    rows = log({"reward": 0}, {"reward": 1})
    episodes = ["tools=log", "tools.writes=[cancel_order]"]
    with pytest.raises(InputError, match="reward marks an outcome"):
        load(rows, *episodes)
    assert kept(load(rows, *episodes, "dataset.where=reward == 1")) == [1]
