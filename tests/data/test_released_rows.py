"""Rows are read exactly as release 46a96bc read them. Its own code gave these digests."""

import hashlib
import json
import re

import pytest

from grpo_recipes.core.example import Example, Note
from grpo_recipes.data import builtin, file, generated, gold_calls, turns
from tests.support import runs

PUBLIC_FILES = {
    "xlam/first_1200.jsonl": "8aa5b6925b29cdb5",
    "xlam/multi_call_500.json": "9de6268d29ff8944",
    "toucan/rows.jsonl": "1648b8566bfb7c9f",
    "openai_chat/drone_training.jsonl": "2e2a1c6c90e520fa",
    "sharegpt/glaive_toolcall_en_demo.json": "c7f9bea549ba9d32",
    "bfcl": "e6bbdebcf0faa00b",
    "gsm8k/test.jsonl": "4773c0b023c1db13",
    "humaneval/HumanEval.jsonl.gz": "47ee1ae2790ae09a",
    "spider/dev_concert_singer.json": "d4b55ac0b475617c",
}
# The release warned of these rows. The judge now also runs a query on changed copies of the database.
NO_LONGER_SAID = {
    "spider/dev_concert_singer.json": [
        Note(
            "The gold query returns no rows, so any query that returns none is correct: 2 of the rows, such as 14, 15.",
            warns=True,
        )
    ]
}
GENERATED = {
    "builtin": "873fe7bfb4e95fc9",
    "extraction": "a21e660a2c22cad7",
    "schema": "a9dc3a4b858ee084",
    "calculation": "10114f174978a604",
}


def digest(text):
    return hashlib.sha256(text.encode()).hexdigest()[:16]


def as_json(items):
    """Without what has been added since: two fields, others while they are empty, and three notes."""
    added = re.compile(r"columns: |\d+ assistant turns|\d+ examples have a gold argument")
    items = [vars(item) for item in items if not added.match(vars(item).get("text", ""))]
    released = ("id", "messages", "tools", "answer", "reason", "detail", "text", "warns", "side", "group")
    items = [{key: item[key] for key in item if item[key] or key in released} for item in items]
    return json.dumps([{key: item[key] for key in item if key not in ("demonstration", "columns")} for item in items])


@pytest.mark.parametrize("name", PUBLIC_FILES)
def test_a_public_file_gives_the_released_examples(shared_data, name, monkeypatch):
    # Other tests have what these leave out.
    monkeypatch.setattr(gold_calls, "schema_fault", lambda call, tools: None)
    monkeypatch.setattr(turns, "is_error", lambda result: False)
    folder = shared_data.resolve()
    items = [*file.load(str(folder / name), no_call_turns=False), *NO_LONGER_SAID.get(name, [])]
    # The release counted the rows without a call, and not the turns.
    if name.startswith(("toucan", "sharegpt")):
        items = [item for item in items if isinstance(item, Example)]
    assert digest(as_json(items).replace(str(folder), "")) == PUBLIC_FILES[name]


@pytest.mark.parametrize("number", [14, 15])
def test_a_spider_row_without_a_result_needs_no_warning(shared_data, number):
    run = runs.compose("dataset=file", f"dataset.path={shared_data / 'spider/dev_concert_singer.json'}", "reward=sql")
    example = run.load_examples().examples[number]
    scorer = run.build_scorer()
    assert scorer.score(f"```sql\n{example.answer['sql']}\n```", example).verdict.correct
    assert not scorer.score("```sql\nSELECT Location, Name FROM stadium WHERE 0\n```", example).verdict.correct


@pytest.mark.parametrize("name", list(PUBLIC_FILES)[:5])
def test_of_the_public_gold_calls_only_one_breaks_its_schema(shared_data, name):
    dropped = [item for item in file.load(str(shared_data / name)) if "schema" in getattr(item, "reason", "")]
    faults = [item.detail or item.cause for item in dropped]
    expected = ["has [150, 350, 800] for `calories_per_item`, which is declared as number"] if "glaive" in name else []
    assert [fault.partition("'track_calories' ")[2] for fault in faults] == expected


@pytest.mark.parametrize("name", GENERATED)
def test_the_generated_rows_are_the_released_ones(name):
    assert digest(as_json(builtin.generate() if name == "builtin" else generated.generate(name, 50))) == GENERATED[name]
