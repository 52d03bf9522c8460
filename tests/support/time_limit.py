"""A pytest plugin that makes pytest-timeout's limit final.

On its own that only raises in the test, once. The test's processes live on, `with Popen` then waits for them, and no
limit holds for the teardown of a test that has failed.
"""

import threading
import time
from contextlib import suppress

import psutil
import pytest
import pytest_timeout

_SETTINGS = pytest.StashKey()
_STARTED = pytest.StashKey()


@pytest.hookimpl(wrapper=True)
def pytest_timeout_set_timer(item, settings):
    item.stash[_SETTINGS], item.stash[_STARTED] = settings, time.time()
    return (yield)


@pytest.hookimpl(wrapper=True, trylast=True)
def pytest_runtest_protocol(item):
    if _SETTINGS not in item.stash:
        return (yield)
    ended = threading.Event()
    watcher = threading.Thread(target=_watch, args=(item, ended), daemon=True)
    watcher.start()
    try:
        return (yield)
    finally:
        ended.set()
        watcher.join()


def _watch(item, ended):
    settings, started = item.stash[_SETTINGS], item.stash[_STARTED]
    # The extra second lets pytest-timeout report where the test hung.
    ended.wait(settings.timeout + 1)
    if time.time() < started + settings.timeout or pytest_timeout.is_debugging():
        return
    _kill_children(since=started)
    if not ended.wait(min(settings.timeout, 60)):
        _kill_children(since=0)
        pytest_timeout.timeout_timer(item, settings)  # It ends this process, and xdist starts another.


def _kill_children(since):
    for process in psutil.Process().children(recursive=True):
        with suppress(psutil.Error):
            # A start time may be up to a second early. Multiprocessing starts its helpers again when it needs them.
            if process.create_time() >= since - 1:
                process.kill()
