import collections
import statistics

import pytest
import torch

from grpo_recipes.training.step.row_order import RowQueue
from tests.support import runs

HALF_WITHOUT_SIGNAL = (
    "reward.terms.share._target_=toy_task.share_in_odd_rows",
    "check.ignore=[rewards]",
    "eval.size=0",
)


def queue(revisit=1.0, **state):
    return RowQueue(20, 7, True, revisit, state)


def test_each_epoch_has_every_row_once_in_an_order_of_its_own():
    first, second = (taken := queue().take(40))[:20], taken[20:]
    assert sorted(first) == sorted(second) == list(range(20))
    assert first != second


def test_solved_rows_come_less_often_until_they_fail_again():
    rows = queue(0.2)
    for row in range(10):
        rows.record(row, 4, 4)
    rows.record(0, 3, 4)
    counts = collections.Counter(rows.take(3000))
    assert statistics.fmean(counts[row] for row in range(1, 10)) == pytest.approx(0.2 * counts[10], rel=0.15)
    assert abs(counts[0] - counts[10]) <= 1
    assert queue(0.2, **rows.state).take(50) == rows.take(50)


@pytest.mark.slow
def test_while_every_group_has_signal_it_is_plain_grpo(toy, tmp_path):
    settings = [*toy, "trainer.max_steps=2", "eval.size=0", "trainer.beta=0.1"]
    settings += ["reward.terms.noise._target_=grpo_recipes.training.trial.noise", "check.ignore=[rewards]"]
    plain, refilled = runs.train(*settings), runs.train(*settings, "batch.refill_rounds=2", f"output_dir={tmp_path}/b")
    assert [line | {"sampled_groups": 2} for line in runs.untimed_metrics(plain)] == runs.untimed_metrics(refilled)
    torch.testing.assert_close(runs.weights(refilled), runs.weights(plain), rtol=0, atol=0)


@pytest.mark.slow
@pytest.mark.parametrize("ranks", [(), ("strategy=zero3", "backend.processes=2")], ids=["one", "zero3"])
def test_groups_without_signal_are_replaced_and_a_resume_is_exact(toy, tmp_path, monkeypatch, ranks):
    # Three completions cannot be shared by two ranks, so a round for one missing group must draw two.
    settings = [*toy, *HALF_WITHOUT_SIGNAL, *ranks, "trainer.num_generations=3", "trainer.max_steps=4"]
    settings += ["reward.judge._target_=toy_task.right_by_row", "reward.judge.every=2", "trainer.save_steps=2"]
    settings += ["batch.refill_rounds=6", "batch.revisit_solved=0.01"]
    whole = runs.train(*settings, f"output_dir={tmp_path}/whole")
    steps = whole.read_metrics()
    assert all(step["signal_rate"] == 1 for step in steps)
    assert max(step["sampled_groups"] for step in steps) > 2
    # Each even row is solved at its first visit, and is not sampled again.
    even = sum(int(row.example.id) % 2 == 0 for row in whole.read_split("train"))
    assert sum(step["sampled_groups"] for step in steps) > 11
    assert sum(step["sampled_groups"] * step["full_match_rate"] for step in steps) == pytest.approx(even)

    monkeypatch.setenv("TOY_DIES_AT", "4")
    runs.train(*settings, status="failed")
    monkeypatch.delenv("TOY_DIES_AT")
    folder = runs.train(*settings)
    assert folder.read_state()["resumed_from_step"] == 2
    runs.assert_same_run(folder, whole)
