import random
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from grpo_recipes import Example, InputError
from grpo_recipes.chat.calls import as_calls
from grpo_recipes.data import builtin
from grpo_recipes.data.families import families, fingerprints, first_request
from grpo_recipes.data.overlap import measure_overlap
from grpo_recipes.data.splits import split_examples
from tests.support import runs


def examples(requests):
    return [Example(str(number), [{"role": "user", "content": text}]) for number, text in enumerate(requests)]


def split(rows, **changes):
    options = {"seed": 42, "test_size": 5, "validation_size": 3, "train_size": None, "fits": lambda _: True}
    return split_examples(rows, **options | changes)


ROWS = examples(f"request {number}" for number in range(40))


@given(st.lists(st.text("aAb ", max_size=4), max_size=40), st.integers(0, 9))
def test_no_request_falls_on_two_sides(requests, seed):
    splits = split(examples(requests), seed=seed)
    test, validation, train = ({first_request(row) for row in rows} for rows in vars(splits).values())
    assert not (test & validation or test & train or validation & train)


def test_only_the_split_seed_moves_the_test_rows():
    expected = split(ROWS).test
    assert split(ROWS, train_size=4, validation_size=0).test == expected
    assert split(ROWS[::-1]).test == expected
    assert split(ROWS, test_size=9).test[:5] == expected
    assert split(ROWS, seed=1).test != expected


def test_rows_that_an_earlier_run_trained_on_are_not_held_out():
    seen = split(ROWS).test
    later = split(ROWS, seen_before=fingerprints(seen))
    assert len(later.test) == 5
    assert not [row for row in later.test + later.validation if row in seen]


def test_builtin_rows_are_varied_distinct_and_answerable():
    rows = list(builtin.generate())
    assert rows == list(builtin.generate())
    assert len({first_request(row) for row in rows}) == len(rows) == 2000
    assert len({row.answer[0]["name"] for row in rows}) == 20
    places = set()
    for row in rows:
        (call,), names = as_calls(row.answer), [tool["name"] for tool in row.tools]
        places.add(names.index(call.name))
        assert all(str(value) in row.messages[0]["content"] for value in call.arguments.values())
    assert places == {0, 1, 2}


def loaded(*overrides, **sizes):
    run = runs.compose(*overrides)
    rows = run.load_examples()
    return split(rows.examples, by=run.dataset.split_by, placements=rows.placements, **sizes)


def chat(number):
    call = {"type": "function", "function": {"name": f"tool_{number % 8}", "arguments": {"n": number}}}
    asked = [{"role": "user", "content": f"Look up {number}."}, {"role": "assistant", "tool_calls": [call]}]
    greeting = [{"role": "user", "content": "Hi"}, {"role": "assistant", "content": "Hello."}]
    tools = [{"name": f"tool_{n}", "parameters": {}} for n in range(8)]
    return {"messages": greeting + asked * 2, "tools": tools, "Customer": f"c{number % 5}"}


@pytest.fixture
def chats(tmp_path):
    return "dataset=file", f"dataset.path={runs.write_jsonl(tmp_path / 'chats.jsonl', map(chat, range(40)))}"


def numbers(rows):
    return {int(row.id.partition("#")[0]) for row in rows}


@pytest.mark.parametrize("greeting_too", [False, True])
def test_chats_that_all_open_with_a_greeting_are_split_by_conversation(chats, greeting_too):
    splits = loaded(*chats, f"dataset.no_call_turns={greeting_too}", test_size=10)
    assert len(numbers(splits.test)) == len(set(families(splits.test))) == 5
    assert len(numbers(splits.train)) == 33
    assert not numbers(splits.test) & numbers(splits.train)
    assert all(row.answer for row in splits.test)
    assert not loaded(*chats, "dataset.split_by=first_request").train


@pytest.mark.parametrize(("setting", "kinds"), [("split_by=tool", 8), ("split_column=Customer", 5)])
def test_a_tool_or_a_customer_stays_on_one_side(chats, setting, kinds):
    test, validation, train = (
        {n % kinds for n in numbers(rows)} for rows in vars(loaded(*chats, f"dataset.{setting}")).values()
    )
    assert test
    assert validation
    assert len(test) + len(validation) + len(train) == kinds


def test_a_split_column_that_is_not_there_is_named(chats):
    with pytest.raises(InputError, match=r"split_column=custmer: no such column\. Did you mean customer"):
        loaded(*chats, "dataset.split_column=custmer")


@pytest.mark.parametrize("source", ["experiment=builtin_cpu", "dataset=builtin", "extraction", "schema", "calculation"])
def test_generated_rows_hold_out_their_values_and_phrasings(source):
    overrides = [source] if "=" in source else ["dataset=generated", f"dataset.task={source}", "dataset.rows=500"]
    splits = loaded(*overrides, test_size=64, validation_size=64)
    held_out = splits.test + splits.validation

    def phrasings(rows):
        return {re.sub(r"\d+|(?<= )[A-Z]\w+", "", row.messages[-1]["content"]) for row in rows}

    assert len(held_out) == 128
    assert not phrasings(held_out) & phrasings(splits.train)
    overlap = measure_overlap(held_out, splits.train)
    # Two different sums may have one result.
    assert overlap["near_copies"] == 0
    assert overlap["same_answers"] == 0 or source == "calculation"


def test_the_overlap_counts_near_copies_and_answers():
    usual = loaded("experiment=builtin_cpu", "dataset.hold_out=0", test_size=64, validation_size=0)
    assert measure_overlap(usual.test, usual.train)["same_answers"] == 59
    train = examples(["Please book a quiet table for two in Rome on Friday night"])
    test = examples(["please, book a quiet table for two in Rome on Friday", "Book a table in Rome"])
    assert measure_overlap(test, train) == {"near_copies": 1, "same_answers": 0}


@pytest.mark.parametrize("sampled", [0, 5, 1000])
def test_near_copies_are_those_of_comparing_every_pair_whatever_the_sample_of_words(monkeypatch, sampled):
    monkeypatch.setattr("grpo_recipes.data.overlap._SAMPLED_ROWS", sampled)
    chance = random.Random(0)
    drawn = [set(chance.sample("abcdefghijklmnopqr", chance.randint(1, 14))) for _ in range(400)]
    test, train = drawn[:100], drawn[100:]
    expected = sum(any(5 * len(ours & theirs) >= 4 * len(ours | theirs) for theirs in train) for ours in test)
    rows = [examples([" ".join(sorted(words)) for words in side]) for side in (test, train)]
    assert 0 < measure_overlap(*rows)["near_copies"] == expected < len(test)
