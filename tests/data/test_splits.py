from hypothesis import given
from hypothesis import strategies as st

from grpo_recipes import Example
from grpo_recipes.data import builtin
from grpo_recipes.data.splits import first_request, split_examples
from grpo_recipes.rewards.calls import as_calls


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
    later = split(ROWS, seen_before=seen)
    assert len(later.test) == 5 and not [row for row in later.test + later.validation if row in seen]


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
