"""The test rows of earlier runs are tested again and never trained on, however a new log holds them."""

import pytest

from grpo_recipes import Example, InputError, compose
from grpo_recipes.core.example import Collection
from grpo_recipes.data.earlier import carry_over, repeats
from grpo_recipes.data.families import families, fingerprints
from grpo_recipes.data.prepare import TESTED_EARLIER, prepare_data


def turns(name, *requests):
    messages, rows = [], []
    for number, request in enumerate(requests):
        messages = [*messages, {"role": "user", "content": request}]
        rows.append(Example(f"{name}#{number}", messages, answer=[]))
        messages = [*messages, {"role": "assistant", "content": "Yes?"}]
    return rows


def log(orders):
    """Every week's log numbers its conversations from 0, and all open with the same greeting."""
    return [row for name, order in enumerate(orders) for row in turns(name, "Hi", f"Cancel order {order}", "Thanks")]


def orders_in(rows):
    return {row.messages[2]["content"] for row in rows if len(row.messages) > 2}


@pytest.fixture(scope="module")
def prepare():
    run = compose("dataset=builtin", "batch.prompts_per_step=2", "eval.size=10", "eval.validation_size=6")

    def prepare(rows, earlier=(), seen=(), seed=0):
        seeded = run.model_copy(update={"dataset": run.dataset.model_copy(update={"split_seed": seed})})
        data = prepare_data(seeded, Collection(rows, []), None, fingerprints(seen), True, earlier=earlier)
        return {name: [row.example for row in rows] for name, rows in data.splits.items()}, data

    return prepare


def test_over_four_weeks_of_a_growing_log_no_tested_conversation_is_trained_on(prepare):
    earlier, seen, tested = [], [], set()
    for week in range(1, 5):
        splits, data = prepare(log(reversed(range(40 * week))), earlier, seen, seed=week)
        carried = splits.get("earlier", [])
        assert orders_in(carried) == tested
        assert len({row.id for row in carried}) == len(carried)
        assert len(set(families(carried))) == len(tested)
        assert not tested & orders_in(splits["train"] + splits["validation"])
        assert len(orders_in(splits["train"] + splits["validation"] + splits["test"]) | tested) == 40 * week
        left_out = data.dropped.dropped_by_reason()[TESTED_EARLIER]
        assert left_out == 3 * len(tested) - 2 * len(tested & orders_in(splits["test"]))
        tested |= orders_in(splits["test"])
        seen += splits["train"]
        earlier = carry_over(splits["test"], carried, 1000)
    assert len(tested) > 10


def test_the_same_log_gives_the_same_splits_as_last_time(prepare):
    rows = log(range(30))
    first, _ = prepare(rows)
    second, _ = prepare(rows, first["test"], first["train"])
    assert second == first | {"earlier": first["test"]}


def test_a_conversation_is_known_again_whatever_its_id_case_or_length():
    tested = turns("0", "Hi", "Cancel order 7")[1:]
    again = turns("new", "hi", "cancel  ORDER 7", "And order 8 too")
    others = log([1, 2, 3])
    assert repeats(tested, [*others, *again]) == set(map(id, again))


def test_an_opening_that_has_become_a_greeting_keeps_out_only_its_own_turn():
    rows = log(range(5))
    assert repeats(turns("0", "Hi"), rows) == {id(row) for row in rows if len(row.messages) == 1}


def test_older_rows_are_sampled_and_the_last_runs_are_all_kept():
    latest, older = ([turns(n, f"{week} {n}")[0] for n in range(20)] for week in ("new", "old"))
    carried = carry_over(latest, older, 5)
    assert carried[:20] == latest
    assert len({row.id for row in carried}) == 25
    assert [row.messages for row in carry_over(latest, older[::-1], 5)] == [row.messages for row in carried]


def test_a_log_of_only_tested_rows_is_refused_with_the_cause(prepare):
    rows = log(range(30))
    with pytest.raises(InputError, match=r"90 rows were tested by an earlier run.*eval\.earlier"):
        prepare(rows, log(range(30)))
