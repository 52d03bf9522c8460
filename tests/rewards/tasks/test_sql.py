import re
import shutil
import sqlite3
from collections import Counter
from contextlib import closing

import pytest

from grpo_recipes import InputError
from tests.support import runs

DDL = "CREATE TABLE pet (name TEXT, age INT); INSERT INTO pet VALUES ('Rex', 3), ('Bo', 5), ('Al', 5);"
MUTATIONS = [
    (">", "<"),
    (" = ", " != "),
    ("DESC", "ASC"),
    ("LIMIT 1", "LIMIT 2"),
    ("max", "min"),
    ("SELECT", "SELECT 1,"),
]


def test_every_spider_query_is_correct_and_mutations_only_where_the_result_stays(shared_data, task, tmp_path):
    spider = shared_data / "spider"
    lines = (spider / "train_gold_department_store.sql").read_text().splitlines()
    more = [dict(zip(("query", "db_id"), line.split("\t"), strict=True), question="?") for line in lines]
    (tmp_path / "database").symlink_to(spider / "database")
    scorer, store = task("sql", more, "dataset=spider")
    singers = runs.compose("experiment=sql", f"dataset.path={spider}/dev_concert_singer.json").load_examples()
    assert (len(singers.examples), len(store.examples)) == (45, 86)
    assert store.dropped_by_reason() == {"gold query depends on a tie or on chance": 2}
    assert 'CREATE TABLE "singer"' in singers.examples[0].messages[0]["content"]
    changed, tied = 0, []
    for example in singers.examples + store.examples:
        gold = example.answer["sql"]
        assert all(
            scorer.score(text, example).verdict.correct for text in (gold, f"Here:\n```sql\n{gold};\n```\nDone.")
        )
        ordered = "ORDER BY" in re.sub(r"\([^()]*\)", "", re.sub(r"\([^()]*\)", "", gold.upper()))
        with closing(sqlite3.connect(f"file:{example.answer['file']}?mode=ro", uri=True)) as database:
            for mutated in {gold.replace(old, new, 1) for old, new in MUTATIONS} - {gold}:
                try:
                    ours, theirs = (database.execute(query).fetchall() for query in (mutated, gold))
                    same = ours == theirs if ordered else Counter(ours) == Counter(theirs)
                except sqlite3.Error:
                    same = False
                changed += not same
                tied += [] if scorer.score(mutated, example).verdict.correct == same else [(same, mutated)]
    assert changed > 200
    assert set(tied) == {
        # Both years have three concerts, so either is right.
        (False, "SELECT YEAR FROM concert GROUP BY YEAR ORDER BY count(*) ASC LIMIT 1"),
        # It finds nothing, like the gold query, but has a column too many.
        (True, "SELECT 1, LOCATION ,  name FROM stadium WHERE capacity BETWEEN 5000 AND 10000"),
    }


@pytest.mark.parametrize(
    ("gold", "completion", "reward"),
    [
        ("SELECT name FROM pet", "SELECT name FROM pet ORDER BY name", 1),
        ("SELECT name FROM (SELECT * FROM pet ORDER BY name)", "select name from pet", 1),
        ("SELECT name FROM pet WHERE name != 'order by'", "SELECT name FROM pet ORDER BY 1", 1),
        ("SELECT name FROM pet ORDER BY name", "SELECT name FROM pet", 0.5),
        ("SELECT name, age FROM pet", "SELECT age, name FROM pet", 0.5),
        ("SELECT age FROM pet", "SELECT DISTINCT age FROM pet", 0.42),
        ("SELECT avg(age) FROM pet", "SELECT sum(age / 3.0) FROM pet", 1),
        ("SELECT 13", "<think>SELECT 1</think>With pleasure.\nSELECT sum(age)\nFROM pet; It adds them.", 1),
        ("SELECT 13", "Use `SELECT sum(age) FROM pet` for that.", 1),
        ("SELECT 13", "```sql\nSELECT 12\n```\nOr rather:\n```sql\nSELECT 13", 1),
        ("SELECT 13", "SELECT value FROM json_each('[13]')", 1),
        ("SELECT 13", "SELECT 14", 0.1),
        ("SELECT 13", "SELECT 13; DROP TABLE pet", 0),
        ("SELECT 1 WHERE 0", "```sql\n-- nothing\n```", 0),
        ("SELECT 13", "I cannot say.", 0),
    ],
)
def test_queries(score, gold, completion, reward):
    result = score("sql", {"question": "?", "sql": gold, "ddl": DDL}, completion)
    assert (result.total, result.verdict.correct) == (pytest.approx(reward), reward == 1)


def test_a_query_can_only_read_and_is_capped(shared_data, task, tmp_path):
    file = shutil.copyfile(shared_data / "spider/database/concert_singer/concert_singer.sqlite", tmp_path / "a #1.db")
    row = {"question": "?", "query": "SELECT count(*) FROM singer", "database": file.name}
    scorer, rows = task("sql", [row], "reward.terms.sql_reward.seconds=1")
    before, endless = runs.file_contents(tmp_path), "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n)"
    for query in (
        *("DELETE FROM singer", "CREATE TEMP TABLE singer (a)", "PRAGMA query_only = 0", "SELECT load_extension('x')"),
        *(f"ATTACH '{tmp_path}/new' AS new", f"VACUUM INTO '{tmp_path}/new'", "SELECT zeroblob(1e9)"),
        *(f"{endless} SELECT {what} FROM n" for what in ("i", "max(i)", "zeroblob(9000000)")),
    ):
        assert scorer.score(f"```sql\n{query}\n```", rows.examples[0]).total == 0, query
    assert scorer.score("SELECT '\0'", rows.examples[0]).total == 0
    assert scorer.score(row["query"], rows.examples[0]).total == 1
    assert runs.file_contents(tmp_path) == before


def test_a_gold_query_that_fails_drops_its_row(task):
    good = {"question": "?", "sql": "SELECT 1", "ddl": DDL}
    assert task("sql", [{"question": "?", "answer": "SELECT age FROM pet", "schema": DDL}])[1].examples
    bad = [
        good | {"sql": "SELECT absent"},
        good | {"ddl": "ATTACH ':memory:' AS other"},
        {**good, "ddl": "", "database": "absent"},
    ]
    _, rows = task("sql", [good, *bad], "dataset.max_bad_share=1")
    assert rows.dropped_by_reason() == {"gold query fails": 2, "no database": 1}
    with pytest.raises(InputError, match="no such column: absent"):
        task("sql", bad[:1])
