"""Rows are drawn by what they can teach."""

import json
import random
from collections import Counter

import pytest

from grpo_recipes import Example, compose
from grpo_recipes.data.parts import parts_of
from grpo_recipes.training.step.drawing import AdaptiveQueue, Parts
from grpo_recipes.training.step.metrics import logged_parts
from grpo_recipes.training.step.row_order import WholeSteps
from tests.support import runs

GROUP = 8


def draw(names, correct, steps, count, state=None, revisit=1):
    """As a run does it: each step opens the queue from the saved state. `correct` gives a row's correct completions."""
    parts, state, drawn = Parts(names), state or {}, []
    for step in range(steps):
        queue = AdaptiveQueue(parts, 7, revisit, WholeSteps(len(names), 7, True, step), state)
        drawn.append(queue.take(count))
        for row in drawn[-1]:
            queue.record(row, correct(row), GROUP)
        state = json.loads(json.dumps(queue.state))
    return drawn, state


def shares(names, drawn):
    counts = Counter(names[row] for rows in drawn for row in rows)
    return {name: count / counts.total() for name, count in counts.items()}


def test_parts_that_do_equally_well_share_every_step_equally():
    names = list("abcd") * 100
    drawn, _ = draw(names, lambda row: 6, 30, 8)
    assert all(Counter(names[row] for row in rows) == dict.fromkeys("abcd", 2) for rows in drawn[20:])
    rows = [row for rows in drawn[1:] for row in rows]
    assert len(set(rows)) == len(rows)


def test_a_part_that_is_seldom_right_comes_first_and_neither_a_dead_nor_a_solved_one_is_dropped():
    success = {"solved": 8, "dead": 0, "seldom": 1, "often": 6}
    names = list(success) * 200
    drawn, _ = draw(names, lambda row: success[names[row]], 60, 8)
    found = shares(names, drawn[20:])
    assert found["seldom"] > found["dead"] > found["often"] > found["solved"] > 0.04


def test_a_part_that_is_being_forgotten_is_soon_drawn_more():
    names = list("abcd") * 200
    _, state = draw(names, lambda row: 8, 30, 8)
    drawn, _ = draw(names, lambda row: 2 if names[row] == "a" else 8, 6, 8, state)
    assert shares(names, drawn[3:])["a"] > 0.6


def test_a_rare_part_is_lifted_but_its_few_rows_are_not_drawn_without_limit():
    names = ["common"] * 990 + ["rare"] * 10
    drawn, _ = draw(names, lambda row: 6, 200, 16)
    assert shares(names, drawn)["rare"] == pytest.approx(40 / 1030, rel=0.1)


def test_among_thousands_of_rare_parts_a_large_one_keeps_its_place_and_rows_are_seldom_repeated():
    chance = random.Random(0)
    names = [f"tool{tool}" for tool in range(3000) for _ in range(chance.randint(1, 16))]
    names += ["no call"] * (len(names) // 9)
    drawn, _ = draw(names, lambda row: (8, 8, 6, 0)[row % 4], 30, 128)
    assert 0.05 < shares(names, drawn)["no call"] < 0.12
    rows = [row for rows in drawn for row in rows]
    assert len(set(rows)) > 0.95 * len(rows)
    assert len({names[row] for row in rows}) > 2000


def test_a_row_that_is_just_within_reach_comes_back_and_solved_ones_can_be_skipped():
    names = ["only"] * 100
    drawn, _ = draw(names, lambda row: 2 if row % 10 == 0 else 8, 12, 8)
    counts = Counter(row for rows in drawn[1:] for row in rows)
    assert max(counts[row] for row in range(0, 100, 10)) > 3
    assert max(counts[row] for row in range(100) if row % 10) == 1

    drawn, _ = draw(names, lambda row: 6 if row % 2 else 8, 60, 8, revisit=0.05)
    assert shares([row % 2 for row in range(100)], drawn[20:])[1] > 0.9


def test_until_an_answer_is_right_the_rows_come_in_epochs():
    drawn, _ = draw(list("abc") * 7, lambda row: 0, 9, 4)
    assert drawn == [WholeSteps(21, 7, True, step).take(4) for step in range(9)]


def test_a_step_that_fails_leaves_the_saved_state_as_it_was():
    names = list("ab") * 20
    _, state = draw(names, lambda row: 2, 3, 4)
    saved = json.dumps(state)
    draw(names, lambda row: 1, 1, 4, state)
    assert json.dumps(state) == saved


def test_a_rows_part_is_named_by_what_sets_it_apart():
    def parts(*rows, settings=()):
        return parts_of(rows, compose(*settings))

    def row(*tools, id="0", **columns):
        return Example(id, [], [], [{"name": name, "arguments": {}} for name in tools], columns=columns)

    assert parts(row("a"), row("a"), row("a", "b"), row()) == ["a", "a", "b", "no call"]
    assert parts(row("a", category="x"), row("a", category=2), row("a")) == ["x", "2", "other"]
    mix = ["dataset=mix", "dataset.parts.sums=gsm8k", "dataset.parts.calls=builtin"]
    rows = Example("sums/1", [], answer="4"), row("a", id="calls/1")
    assert parts(*rows, settings=mix) == ["sums", "calls, a"]


def test_the_log_has_a_bounded_number_of_parts():
    logged = logged_parts(["a/b"] * 3 + [str(number) for number in range(5000)])
    assert (logged[0], logged[-1], len(set(logged))) == ("a_b", "other", 25)
    assert logged_parts(["same"] * 3) is None


@pytest.mark.slow
@pytest.mark.parametrize(
    "more", [(), ("backend.processes=2", "batch.refill_rounds=1", "batch.rehearsed=3")], ids=["one", "two_refilled"]
)
def test_a_run_turns_to_the_unsolved_part_and_a_resume_is_exact(toy, tmp_path, monkeypatch, more):
    settings = [*toy, *more, "dataset._target_=toy_task.in_categories", "dataset.train_size=40", "eval.size=0"]
    settings += ["reward.judge._target_=toy_task.right_in_even_rows", "check.ignore=[rewards]"]
    settings += [
        "batch.prompts_per_step=4",
        "trainer.max_steps=8",
        "trainer.save_steps=4",
        "trainer.learning_rate=1e-4",
    ]
    whole = runs.train(*settings, f"output_dir={tmp_path}/whole")
    steps = whole.read_metrics()
    for step in steps:
        correct, sampled = (
            sum(step.get(f"parts/{part}/{count}", 0) for part in ("even", "odd")) for count in ("correct", "sampled")
        )
        assert ("gold_loss" in step) == bool(more)
        assert sampled == 8 * step.get("sampled_groups", 4)
        assert correct / sampled == pytest.approx(step["full_match_rate"])
        assert step.get("parts/even/correct") == step.get("parts/even/sampled")
    even, odd = (sum(step.get(f"parts/{part}/sampled", 0) for step in steps[3:]) for part in ("even", "odd"))
    assert odd > 2 * even > 0

    monkeypatch.setenv("TOY_DIES_AT", "8")
    runs.train(*settings, status="failed")
    monkeypatch.delenv("TOY_DIES_AT")
    folder = runs.train(*settings)
    assert folder.read_state()["resumed_from_step"] == 4
    runs.assert_same_run(folder, whole)
