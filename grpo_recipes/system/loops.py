"""Event loops that run beside the program, for code that is otherwise not async."""

import asyncio
import functools
import os
import threading

_LOCK = threading.Lock()


def event_loop(purpose: str = "users' code") -> asyncio.AbstractEventLoop:
    """One for the process and the purpose, since an async client stays bound to the loop in which it was first used."""
    with _LOCK:
        return _started_loop(os.getpid(), purpose)


@functools.cache
def _started_loop(process: int, purpose: str) -> asyncio.AbstractEventLoop:
    """A fork does not inherit the thread."""
    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, daemon=True).start()
    return loop
