"""Runs a person's code under a time limit, and ends what outlives it."""

import asyncio
import ctypes
import inspect
import queue
import threading
import time
from collections.abc import Awaitable, Callable, Iterator
from concurrent.futures import Future, wait
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import psutil

from grpo_recipes.core.episode import EnvironmentLost
from grpo_recipes.system.loops import event_loop

MOST_STUCK = 256
_SECONDS_TO_END = 1.0
_TIME_OUTS_IN_A_ROW = 3
# The threads of calls that were told to end, and that wait where Python cannot reach them.
_stuck: set[threading.Thread] = set()


class TimedOut(Exception):
    def __init__(self, seconds: float, what: str = "the call") -> None:
        super().__init__(f"{what} timed out after {seconds:g} s")


class _Ended(BaseException):
    """Not an Exception, so that the tool's own handlers let it pass."""


class Caller:
    """Makes one environment's calls, all in one thread, since a database connection may insist on that.

    With `shares_loop`, coroutines run in the process's one event loop, as in TRL. Otherwise the thread has its own.
    """

    def __init__(self, seconds: float, shares_loop: bool = False) -> None:
        self._seconds, self._shares_loop = seconds, shares_loop
        self.has_timed_out = False
        self._thread: _CallThread | None = None

    def __call__(self, work: Callable[[], Any]) -> Any:
        if len(_stuck) >= MOST_STUCK:
            raise EnvironmentLost(f"{MOST_STUCK} calls that timed out still wait. Give their requests a time limit")
        thread = self._thread = self._thread or _CallThread()
        try:
            result = self._in(thread, work, self._seconds)
            if not inspect.isawaitable(result):
                return result
            if self._shares_loop:
                return self._in_shared_loop(result)
            return self._in(thread, lambda: thread.loop.run(self._limited(result)), self._seconds + _SECONDS_TO_END)
        except TimedOut:
            self.has_timed_out = True
            raise

    def stop(self) -> None:
        thread = self._thread
        if thread:
            self._thread = None
            thread.jobs.put(None)

    def _in(self, thread: "_CallThread", work: Callable[[], Any], seconds: float) -> Any:
        job: Future[Any] = Future()
        children = thread.children()
        thread.jobs.put((work, job))
        if wait([job], seconds).done:
            return job.result()
        self.stop()
        thread.end(spared=children)
        raise TimedOut(self._seconds)

    def _in_shared_loop(self, awaitable: Awaitable[Any]) -> Any:
        began = threading.Event()
        job = asyncio.run_coroutine_threadsafe(self._limited(awaitable, began.set), event_loop())
        if not began.wait(self._seconds + _SECONDS_TO_END):
            job.cancel()
            raise EnvironmentLost("another async call blocks the event loop. Make that method a plain one")
        if not wait([job], self._seconds + _SECONDS_TO_END).done:
            job.cancel()
            raise TimedOut(self._seconds)
        return job.result()

    async def _limited(self, awaitable: Awaitable[Any], on_start: Callable[[], None] = lambda: None) -> Any:
        on_start()
        try:
            async with asyncio.timeout(self._seconds) as limit:
                return await awaitable
        except TimeoutError:
            if limit.expired():
                raise TimedOut(self._seconds) from None
            raise
        except SystemExit:  # It would stop the loop.
            raise RuntimeError("SystemExit") from None


class _CallThread(threading.Thread):
    def __init__(self) -> None:
        super().__init__(daemon=True)
        self.jobs: queue.SimpleQueue[tuple[Callable[[], Any], Future[Any]] | None] = queue.SimpleQueue()
        self.loop = asyncio.Runner()
        self.start()

    def run(self) -> None:
        try:
            with suppress(_Ended):
                while job := self.jobs.get():
                    _settle(*job)
                self.loop.close()
        finally:
            _stuck.discard(self)

    def children(self) -> set[int]:
        """The processes that this thread has started. Only Linux can tell."""
        try:
            return set(map(int, Path(f"/proc/self/task/{self.native_id}/children").read_text().split()))
        except OSError:
            return set()

    def end(self, spared: set[int]) -> None:
        """The exception arrives with the thread's next line of Python, so the call changes nothing after that."""
        started = self.children() - spared
        _stuck.add(self)
        if self.is_alive():
            ctypes.pythonapi.PyThreadState_SetAsyncExc(ctypes.c_ulong(self.ident or 0), ctypes.py_object(_Ended))
        for number in started:
            with suppress(psutil.Error):
                for process in [*psutil.Process(number).children(recursive=True), psutil.Process(number)]:
                    process.kill()
        self.join(_SECONDS_TO_END / 10)
        if not self.is_alive():
            _stuck.discard(self)


def _settle(work: Callable[[], Any], job: "Future[Any]") -> None:
    try:
        job.set_result(work())
    except BaseException as error:
        job.set_exception(error if isinstance(error, Exception) else RuntimeError(type(error).__name__))


class Gate:
    """Lets only so many in at a time. Once several in a row have timed out, those who are waiting fail at once."""

    def __init__(self, places: int) -> None:
        self._places = threading.Semaphore(places)
        self._time_outs: list[tuple[float, str]] = []

    @contextmanager
    def entered(self) -> Iterator[None]:
        arrived = time.monotonic()
        with self._places:
            recent = [text for when, text in self._time_outs if when > arrived]
            if len(recent) >= _TIME_OUTS_IN_A_ROW:
                raise EnvironmentLost(recent[-1])
            try:
                yield
            except TimedOut as error:
                self._time_outs.append((time.monotonic(), str(error)))
                raise
            self._time_outs = []
