"""Ends a call of a reward that outlasts `reward.timeout_seconds`."""

import asyncio
import ctypes
import functools
import inspect
import math
import os
import signal
import threading
import time
from collections.abc import Awaitable, Callable
from concurrent.futures import Future, wait
from typing import Any

from grpo_recipes.system.loops import event_loop

# Rewards use SIGALRM themselves, as math-verify does.
_SIGNAL = signal.SIGVTALRM
_TICK_SECONDS = 0.1
# When the main thread's call must end.
_deadline = math.inf


class RewardTimeout(TimeoutError):
    def __init__(self, seconds: float) -> None:
        super().__init__(f"no answer within reward.timeout_seconds={seconds:g}")


class _Expired(BaseException):
    """Not an Exception, so that the reward's own handlers let it pass."""


def call_within(seconds: float, call: Callable[[], Any], in_thread: bool) -> Any:
    """Without `in_thread`, a call from the main thread stays there, where it may use signals and costs microseconds."""
    if in_thread or threading.current_thread() is not threading.main_thread():
        result = _in_new_thread(seconds, call)
    else:
        result = _in_main_thread(seconds, call)
    if not inspect.isawaitable(result):
        return result
    running = asyncio.run_coroutine_threadsafe(_awaited(result), event_loop())
    if not wait([running], seconds).done:
        running.cancel()
        raise RewardTimeout(seconds)
    return running.result()


def _in_main_thread(seconds: float, call: Callable[[], Any]) -> Any:
    global _deadline
    if _deadline < math.inf:
        return call()  # A reward has called a scorer of its own, within its time.
    _start_watchdog(os.getpid())
    deadline = time.monotonic() + seconds
    try:
        try:
            # The watchdog cannot run while a regular expression or a huge power holds the GIL. The kernel can.
            signal.setitimer(signal.ITIMER_VIRTUAL, seconds, _TICK_SECONDS)
            _deadline = deadline
            result = call()
        finally:
            _deadline = math.inf
    except BaseException as error:
        # The reward may have caught our exception, and raised one of its own.
        if time.monotonic() < deadline or not isinstance(error, _Expired | Exception):
            raise
    finally:
        _deadline = math.inf  # The signal may have come just before the first of these.
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
    # What a reward returns after it has caught our exception is no score.
    if time.monotonic() >= deadline:
        raise RewardTimeout(seconds)
    return result


@functools.cache
def _start_watchdog(process: int) -> None:
    """Once for each process, since a fork does not inherit the thread."""

    def expire(*_: object) -> None:
        global _deadline
        if time.monotonic() >= _deadline:
            _deadline = time.monotonic() + 1  # The reward gets time to clean up, and is then interrupted again.
            raise _Expired

    def watch(main_thread: int) -> None:
        while True:
            time.sleep(_TICK_SECONDS)
            if time.monotonic() >= _deadline:
                signal.pthread_kill(main_thread, _SIGNAL)

    signal.signal(_SIGNAL, expire)
    threading.Thread(target=watch, args=[threading.get_ident()], daemon=True).start()


def _in_new_thread(seconds: float, call: Callable[[], Any]) -> Any:
    """A pool's thread that hangs would keep the process from exiting."""
    outcome: Future[Any] = Future()

    def run() -> None:
        try:
            outcome.set_result(call())
        except BaseException as error:
            if not outcome.done():
                outcome.set_exception(error)

    thread = threading.Thread(target=run, daemon=True)
    thread.start()
    if not wait([outcome], seconds).done:
        # It arrives with the thread's next line of Python. Until then the thread is left behind.
        ctypes.pythonapi.PyThreadState_SetAsyncExc(ctypes.c_ulong(thread.ident or 0), ctypes.py_object(_Expired))
        raise RewardTimeout(seconds)
    return outcome.result()


async def _awaited(result: Awaitable[Any]) -> Any:
    return await result
