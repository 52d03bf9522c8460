"""The sampled groups that a run keeps. `runs.assert_same_run` compares them after every kind of resume."""

import math
import statistics
from types import SimpleNamespace

import pytest

from grpo_recipes.core.example import Example, RenderedExample
from grpo_recipes.store.steps import StepLog
from grpo_recipes.training.group_log import MOST_CHARACTERS, MOST_COMPLETIONS, MOST_STEPS, GroupLog
from grpo_recipes.training.step.groups import Completion, Group, Targets, Trajectory
from tests.support import runs

ROWS = [RenderedExample(Example(str(n), [{"role": "user", "content": f"Task {n}."}]), "") for n in range(4)]
LETTERS = SimpleNamespace(decode=lambda tokens: "".join(map(chr, tokens)))


def group(row, rewards, text="yes", mask=(1,)):
    completion = Completion([], [ord("a") + n % 26 for n in range(len(mask))], list(mask))
    return Group(row, [Trajectory(completion, text, {"r": reward}, reward, reward == 1) for reward in rewards])


@pytest.fixture
def kept(tmp_path):
    log = StepLog.of("grpo", tmp_path)

    def add(groups, steps=(1,), targets=None):
        for step in steps:
            GroupLog(log, ROWS, LETTERS).add(step, groups, targets or Targets({}))
        return log.read_groups()

    add.log = log
    return add


@pytest.mark.parametrize("iterations", [1, 3])
def test_a_long_run_keeps_a_few_steps_from_its_start_to_its_end(kept, iterations):
    steps = [each["step"] for each in kept([group(0, [0, 1])], range(1, 301, iterations))]
    assert MOST_STEPS / 2 <= len(steps) <= MOST_STEPS
    assert steps[0] == 1
    assert steps[-1] > 270


def test_a_step_keeps_a_group_with_signal_and_one_without_a_right_answer(kept):
    groups = [group(0, [1, 1]), group(1, [0, 0]), group(2, [0, 1]), group(3, [1, 1])]
    targets = Targets(dict(zip(groups[2].trajectories, [-1.0, [0.5, 1.5]], strict=True)), gold_rows=[1])
    mixed, failed = kept(groups, targets=targets)
    assert (mixed["request"], mixed["guided"], failed["id"], failed["guided"]) == ("Task 2.", False, "1", True)
    assert [(each["reward"], each["advantage"]) for each in mixed["completions"]] == [(1, 1), (0, -1)]
    assert [each["advantage"] for each in failed["completions"]] == [None, None]


def test_of_a_large_group_the_best_and_the_worst_are_among_those_kept(kept):
    (large,) = kept([group(0, [math.nan, *[0] * 62, 1])])
    assert (large["correct"], large["size"]) == (1, 64)
    assert [each["reward"] for each in large["completions"]] == [1, *[0] * (MOST_COMPLETIONS - 2), None]


def test_a_text_is_cut_before_a_secret_or_a_number_and_not_inside_it(kept, monkeypatch):
    monkeypatch.setenv("HF_TOKEN", "a-secret-value")
    kept([group(0, [0], "a-secret-value ".ljust(MOST_CHARACTERS - 10, ".") + " 4111 1111 1111 1111 and more")])
    stored = kept.log.groups.read_text()
    assert "<HF_TOKEN>" in stored
    assert "4111" not in stored


def test_an_episode_shows_who_wrote_what_up_to_a_limit(kept):
    (episode,) = kept([group(0, [1], mask=[1, 1, 0, 1, *([0] * 5000 + [1]) * 20])])
    spans = episode["completions"][0]["spans"]
    assert [(span["by_model"], span["text"]) for span in spans[:3]] == [(True, "ab"), (False, "c"), (True, "d")]
    assert sum(len(span["text"]) for span in spans) <= MOST_CHARACTERS + 1


def test_an_episode_that_is_one_call_and_no_words_shows_that_call(kept):
    (episode,) = kept([group(0, [1], text="", mask=[1, 1])])
    assert episode["completions"][0]["spans"] == [{"by_model": True, "text": "ab"}]


def test_steps_that_are_taken_again_and_damaged_lines_are_dropped(kept):
    kept([group(0, [0, 1])], range(1, 6))
    with kept.log.groups.open("a") as file:
        file.write('{"step": 1}\nnot JSON\n')
    kept.log.rewind(2)
    assert [each["step"] for each in kept([group(1, [0, 1])], [3])] == [1, 2, 3]


@pytest.mark.slow
def test_a_real_run_on_two_ranks_keeps_whole_groups_with_the_advantages_that_it_learned_from(finished):
    groups = finished("strategy=lora", *runs.TWO_RANKS).grpo.read_groups()
    assert [each["step"] for each in groups] == sorted([*range(1, 13)] * 2)
    for each in groups:
        rewards = [completion["reward"] for completion in each["completions"]]
        expected = [(reward - statistics.mean(rewards)) / (statistics.stdev(rewards) + 1e-4) for reward in rewards]
        assert [completion["advantage"] for completion in each["completions"]] == pytest.approx(expected, abs=1e-3)
        assert sum(completion["correct"] for completion in each["completions"]) == each["correct"]
