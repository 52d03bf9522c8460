import gc
import threading
import time

import psutil
import pytest

from grpo_recipes.core.episode import EnvironmentLost
from grpo_recipes.core.example import RenderedExample
from grpo_recipes.engine.episodes import EpisodeRunner, Turn
from grpo_recipes.system import time_limit
from tests.support import models, runs
from tests.support.episodes import call, play, row, said

TIMED_OUT = "Error: the call timed out after 0.5 s"


@pytest.fixture(autouse=True)
def no_collections():
    """With torch loaded, a full collection holds every thread for longer than these time limits."""
    gc.disable()
    yield
    gc.enable()


def slow(kind="Slow", *overrides, seconds=0.5):
    target = f"tools.use.slow._target_=toy_environments.{kind}"
    return runs.compose(target, f"tools.use.slow.timeout_seconds={seconds}", *overrides)


@pytest.mark.parametrize("reply", [call("spin"), call("nap", seconds=1.5)])
def test_a_call_changes_nothing_after_its_time(reply, monkeypatch):
    monkeypatch.setattr(time_limit, "_stuck", set())
    episode = play(slow(), [reply])
    runs.wait_until(lambda: not time_limit._stuck, seconds=30)
    assert said(episode) == [TIMED_OUT]
    assert episode.environment.log == episode.state["log"] != ["woke"]


@pytest.mark.parametrize("kind", ["Slow", "SlowInTrlsForm"])
def test_a_coroutine_is_cancelled(kind):
    episode = play(slow(kind), [call("doze"), call("nap", seconds=0)])
    assert said(episode)[0] == TIMED_OUT
    assert episode.state["log"] == ["cancelled", "woke"]


@pytest.mark.skipif(not psutil.LINUX, reason="only Linux tells which thread started a process")
def test_a_program_that_the_call_started_is_killed():
    episode = play(slow(), [call("spawn")])
    assert said(episode) == [TIMED_OUT]
    runs.wait_until(lambda: not psutil.pid_exists(episode.environment.child.pid), seconds=10)


def test_calls_that_cannot_be_ended_are_bounded(monkeypatch):
    monkeypatch.setattr(time_limit, "_stuck", set())
    monkeypatch.setattr(time_limit, "MOST_STUCK", 2)
    caller, released = time_limit.Caller(0.3), threading.Event()
    for error in (time_limit.TimedOut, time_limit.TimedOut, EnvironmentLost):
        with pytest.raises(error):
            caller(released.wait)
    released.set()
    runs.wait_until(lambda: not time_limit._stuck, seconds=10)
    assert time_limit.Caller(10)(lambda: 1) == 1


@pytest.mark.parametrize("patience", ["0.3", "null"])
def test_slow_episodes_do_not_hold_up_the_calls_of_the_others(patience):
    long, short = (call("nap", seconds=n).replace(" ", "").replace("\n", "") for n in (2, 0))
    tokenizer = models.make_tokenizer(words=[*models.WORDS[:7], long, short])
    run = slow("Slow", f"tools.straggler_seconds={patience}", "reward.workers=1", seconds=30)
    # The prompt's one token says which call an episode makes. The quick one makes two.
    prompts, started = [[7]] * 20 + [[8]], time.monotonic()

    def generate(contexts, room):
        return Turn([[5 if c.count(c[0]) > c[0] - 6 else c[0], 0] for c in contexts], None, None, 0, None)

    rollouts = EpisodeRunner(run, tokenizer, [0]).roll_out([RenderedExample(row(), "")] * 21, prompts, generate)
    *late, (first, second) = ([float(text) for text in said(rollout.episode)] for rollout in rollouts)
    assert {rollout.episode for rollout in rollouts} == {"yes"}
    assert time.monotonic() - started < 20
    assert first < min(late)[0]
    assert (second < min(late)[0]) == (patience != "null")
