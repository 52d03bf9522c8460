"""The limits here are long, and a call's time runs out when the call says that it hangs."""

import asyncio
import os
import queue
import subprocess
import threading
import time
from concurrent.futures import wait
from contextlib import suppress

import psutil
import pytest

from grpo_recipes.core.episode import EnvironmentLost
from grpo_recipes.core.example import RenderedExample
from grpo_recipes.engine.episodes import EpisodeRunner, Turn
from grpo_recipes.system import time_limit
from tests.support import models, runs
from tests.support.episodes import call, play, row, said

LIMIT = 120
TIMED_OUT = f"Error: the call timed out after {LIMIT} s"


class Clock:
    """It holds no lock of Python's, which a thread that is ended might never give back."""

    def __init__(self):
        self.hangs = False
        self._releases = queue.SimpleQueue()
        self._timeout = asyncio.timeout
        self._coroutine_limit = None

    def wait(self, jobs, seconds):
        assert seconds >= LIMIT
        runs.wait_until(lambda: self.hangs or jobs[0].done(), pause=0.001)
        self.hangs = False
        return wait(jobs, 0)

    def timeout(self, seconds):
        assert seconds == LIMIT
        self._coroutine_limit = self._timeout(seconds)
        return self._coroutine_limit

    def expire_coroutine(self):
        self._coroutine_limit.reschedule(0)

    def block(self):
        """Waits where no exception reaches the thread."""
        self.hangs = True
        self._releases.get()

    def refuse_to_end(self):
        with suppress(BaseException):
            self.block()
        self._releases.get()

    def release(self):
        for _ in range(4):
            self._releases.put(None)


@pytest.fixture
def clock(monkeypatch):
    clock = Clock()
    monkeypatch.setattr(time_limit, "wait", clock.wait)
    monkeypatch.setattr(asyncio, "timeout", clock.timeout)
    monkeypatch.setattr(time_limit, "_stuck", set())
    monkeypatch.setattr(Slow, "_clock", clock)
    yield clock
    clock.release()


class Slow:
    _clock = None

    def reset(self, example):
        self.log = []

    def spin(self) -> None:
        """Compute for ever."""
        try:
            self._clock.hangs = True
            while True:
                self.log[:] = [time.monotonic()]
        except Exception:
            self.spin()

    def block(self) -> None:
        """Wait, and then change the state."""
        self._clock.block()
        self.wake()

    def wake(self) -> None:
        """Change the state."""
        self.log.append("woke")

    def spawn(self) -> None:
        """Wait for a program."""
        self.child = subprocess.Popen(["sleep", "600"])
        self._clock.hangs = True
        os.waitpid(self.child.pid, 0)

    async def doze(self) -> None:
        """Wait politely."""
        self._clock.expire_coroutine()
        try:
            await asyncio.sleep(600)
        finally:
            self.log.append("cancelled")


class SlowInTrlsForm(Slow):
    def reset(self, **row):
        self.log = []


def run_with(tools, *overrides):
    target = f"tools.use.slow._target_={__name__}.{tools.__name__}"
    return runs.compose(target, f"tools.use.slow.timeout_seconds={LIMIT}", *overrides)


@pytest.mark.parametrize("tool", ["spin", "block"])
def test_a_call_changes_nothing_after_its_time(tool, clock):
    episode = play(run_with(Slow), [call(tool)])
    clock.release()
    runs.wait_until(lambda: not time_limit._stuck)
    assert said(episode) == [TIMED_OUT]
    assert episode.environment.log == episode.state["log"]
    assert episode.state["log"] != ["woke"]


@pytest.mark.parametrize("tools", [Slow, SlowInTrlsForm])
def test_a_coroutine_is_cancelled(tools, clock):
    episode = play(run_with(tools), [call("doze"), call("wake")])
    assert said(episode)[0] == TIMED_OUT
    assert episode.state["log"] == ["cancelled", "woke"]


@pytest.mark.skipif(not psutil.LINUX, reason="only Linux tells which thread started a process")
def test_a_program_that_the_call_started_is_killed(clock):
    episode = play(run_with(Slow), [call("spawn")])
    assert said(episode) == [TIMED_OUT]
    child = episode.environment.child
    runs.wait_until(lambda: child.poll() is not None)
    assert not psutil.pid_exists(child.pid)


def test_calls_that_cannot_be_ended_are_bounded(clock, monkeypatch):
    monkeypatch.setattr(time_limit, "MOST_STUCK", 2)
    caller = time_limit.Caller(LIMIT)
    for error in (time_limit.TimedOut, time_limit.TimedOut, EnvironmentLost):
        with pytest.raises(error):
            caller(clock.refuse_to_end)
    clock.release()
    runs.wait_until(lambda: not time_limit._stuck)
    assert time_limit.Caller(LIMIT)(lambda: 1) == 1


class Race:
    """The test sets what all episodes share."""

    _all_slow_calls = _quick_calls = _log = _seconds_for_second = None

    def linger(self) -> None:
        """Wait for all other slow calls to begin, and for the quick ones to end."""
        self._all_slow_calls.wait(LIMIT)
        self._quick_calls[0].wait(LIMIT)
        self._quick_calls[1].wait(self._seconds_for_second)
        self._log.append("slow")

    def hurry(self) -> None:
        """Return at once."""
        self._log.append("quick")
        self._quick_calls[self._log.count("quick") - 1].set()


@pytest.mark.parametrize("goes_on", [True, False])
def test_slow_episodes_do_not_hold_up_the_calls_of_the_others(goes_on, monkeypatch):
    log = []
    monkeypatch.setattr(Race, "_log", log)
    monkeypatch.setattr(Race, "_all_slow_calls", threading.Barrier(20))
    monkeypatch.setattr(Race, "_quick_calls", [threading.Event(), threading.Event()])
    # A second call that must not come cannot be waited for, so it only gets a chance.
    monkeypatch.setattr(Race, "_seconds_for_second", LIMIT if goes_on else 2)
    words = [call(name).replace(" ", "").replace("\n", "") for name in ("linger", "hurry")]
    tokenizer = models.make_tokenizer(words=[*models.WORDS[:7], *words])
    run = run_with(Race, f"tools.straggler_seconds={0.3 if goes_on else 'null'}", "reward.workers=1")
    # The prompt's one token says which call an episode makes. The quick one makes two.
    prompts = [[7]] * 20 + [[8]]

    def generate(contexts, room):
        return Turn([[5 if c.count(c[0]) > c[0] - 6 else c[0], 0] for c in contexts], None, None, 0, None)

    rollouts = EpisodeRunner(run, tokenizer, [0]).roll_out([RenderedExample(row(), "")] * 21, prompts, generate)
    assert {rollout.episode for rollout in rollouts} == {"yes"}
    if goes_on:
        assert log == ["quick", "quick"] + ["slow"] * 20
    else:
        assert log == ["quick"] + ["slow"] * 20 + ["quick"]
