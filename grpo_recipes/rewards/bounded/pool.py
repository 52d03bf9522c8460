"""Calls a judge's function in a helper process. Helpers are kept, since their imports take a while."""

import atexit
import json
import os
import queue
import signal
import subprocess
import sys
from collections import defaultdict
from contextlib import suppress
from typing import Any

from grpo_recipes.core.errors import ServiceError
from grpo_recipes.system.host import import_path

_LIMIT_SIGNALS = (-signal.SIGPROF, -signal.SIGSEGV, -signal.SIGABRT)
_idle: dict[str, queue.SimpleQueue[subprocess.Popen[str]]] = defaultdict(queue.SimpleQueue)


class LimitExceeded(Exception):
    """The call ran out of time or memory."""


def call(module: str, function: str, *arguments: object, seconds: float) -> Any:
    try:
        helper = _idle[module].get_nowait()
    except queue.Empty:
        helper = _start(module)
    assert helper.stdin and helper.stdout
    with suppress(BrokenPipeError):
        print(json.dumps([function, arguments, seconds]), file=helper.stdin, flush=True)
    line = helper.stdout.readline()
    if not line:
        status = _close(helper)
        if status in _LIMIT_SIGNALS:
            raise LimitExceeded
        raise ServiceError(f"The helper process for the {module} reward ended with status {status}. See its output.")
    _idle[module].put(helper)
    reply = json.loads(line)
    if not reply:
        raise LimitExceeded
    return reply[0]


def _start(module: str) -> subprocess.Popen[str]:
    return subprocess.Popen(
        [sys.executable, "-m", f"{__package__}.serve", module],
        env=os.environ | {"PYTHONPATH": import_path(), "OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"},
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
        # Ctrl-C lets the step finish, and that needs its rewards.
        start_new_session=True,
    )


def _close(helper: subprocess.Popen[str]) -> int:
    with suppress(BrokenPipeError):
        helper.communicate()
    return helper.wait()


@atexit.register
def _close_all() -> None:
    for helpers in _idle.values():
        while not helpers.empty():
            helper = helpers.get()
            helper.kill()
            _close(helper)
