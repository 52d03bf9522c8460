"""`reward.timeout_seconds` holds for terms that are not marked as slow, and for the judge."""

import re
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from grpo_recipes import Example
from grpo_recipes.rewards.scorer import Scorer, Term
from grpo_recipes.system.retries import RetryPolicy

ROW = Example("0", [{"role": "user", "content": "?"}])
POLICY = RetryPolicy(timeout_seconds=1, retries=2, retry_seconds=0)


def sleeps():
    time.sleep(20)


def backtracks():
    """It never lets another thread run."""
    re.fullmatch("(a+)+b", "a" * 29)


def catches_everything():
    try:
        time.sleep(20)
    except BaseException:
        return


def cancels_the_alarm():
    signal.alarm(0)
    time.sleep(20)


def hanging_on(word, hang):
    def reward(completion, example):
        if completion == word:
            hang()
        return 1.0

    return reward


@pytest.mark.timeout(method="thread")
@pytest.mark.parametrize("hang", [sleeps, backtracks, catches_everything, cancels_the_alarm])
def test_a_quick_term_that_hangs_is_ended_and_its_completion_left_out(hang):
    scorer = Scorer([Term("own", hanging_on("hang", hang), 1)], None, None, POLICY)
    hung, fine = scorer.score_all(["hang", "fine"], [ROW] * 2)
    assert (hung.total, fine.total) == (None, 1)
    assert hung.problem.startswith("reward.terms.own raised RewardTimeout (no answer within reward.timeout_seconds=1)")


def test_the_call_itself_is_interrupted_and_not_repeated():
    events = []

    def hang():
        events.append("began")
        backtracks()
        events.append("ended")

    Scorer([Term("own", hanging_on("hang", hang), 1)], None, None, POLICY).score("hang", ROW)
    assert events == ["began"]


def test_a_judge_that_hangs_gives_no_verdict():
    scorer = Scorer([Term("own", lambda *_: 1.0, 1)], hanging_on("hang", sleeps), None, POLICY)
    assert "reward.judge raised RewardTimeout" in str(scorer.score("hang", ROW).problem)


def test_the_limit_holds_off_the_main_thread():
    scorer = Scorer([Term("own", hanging_on("hang", sleeps), 1)], None, None, POLICY)
    with ThreadPoolExecutor(1) as pool:
        assert pool.submit(scorer.score, "hang", ROW).result().total is None


@pytest.mark.timeout(method="thread")
def test_a_quick_term_keeps_the_main_thread_and_its_own_alarm():
    def reward(completion, example):
        rang = threading.Event()
        previous = signal.signal(signal.SIGALRM, lambda *_: rang.set())
        signal.setitimer(signal.ITIMER_REAL, 0.01)
        while not rang.is_set():
            time.sleep(0.01)
        signal.signal(signal.SIGALRM, previous)
        return 1.0

    assert Scorer([Term("own", reward, 1)], None).score("", ROW).total == 1


def test_an_async_judge_is_awaited():
    async def judge(completion, example):
        return completion == "right"

    scores = Scorer([Term("own", lambda *_: 1.0, 1)], judge).score_all(["right", "wrong"], [ROW] * 2)
    assert [score.verdict.correct for score in scores] == [True, False]
