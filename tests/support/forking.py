"""Starts Python programs as forks of a process that has imported the libraries, which saves each 10 to 20 seconds.

A fork is a process of its own, with its own environment and signals. It cannot show what happens during those imports,
and a variable that a library reads on import does not reach it.
"""

import atexit
import contextlib
import multiprocessing
import multiprocessing.connection
import multiprocessing.forkserver
import os
import signal
import socket
import subprocess
import sys
from pathlib import Path

from tests.support import standby

_context = multiprocessing.get_context("forkserver")
_context.set_forkserver_preload(["tests.support.preload", __name__])
started = []


class Program:
    """`python -m MODULE ARGUMENTS`, used like a `subprocess.Popen` whose output and errors come through one pipe."""

    def __init__(self, module, *arguments, environment):
        reader, writer = _context.Pipe(duplex=False)
        with reader, writer:
            self.args = [module, *map(str, arguments)]
            self._process = start(_run_module, self.args, dict(environment), writer)
            self.pid, self.stdout = self._process.pid, os.fdopen(os.dup(reader.fileno()))

    def __enter__(self):
        return self

    def __exit__(self, failure, *_):
        if failure:
            self.kill()
        self.stdout.close()
        self.wait()

    @property
    def returncode(self):
        return self._process.exitcode

    def poll(self):
        return self.returncode

    def wait(self, timeout=None):
        self._process.join(timeout)
        if self.returncode is None:
            raise subprocess.TimeoutExpired(self.args, timeout)
        return self.returncode

    def send_signal(self, number):
        if self.returncode is None:
            os.kill(self.pid, number)

    def kill(self):
        self._process.kill()


def run_ranks(count, module, *arguments, log):
    """Does torchrun's work, and returns the ranks' exit statuses."""
    # While a socket is bound and does not listen, rank 0 can take its port, and the system gives it to nobody else.
    with socket.socket() as reserved:
        reserved.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        reserved.bind(("127.0.0.1", 0))
        return _run_ranks_at(reserved.getsockname()[1], count, module, arguments, log)


def _run_ranks_at(port, count, module, arguments, log):
    place = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(port)}
    place |= {"WORLD_SIZE": str(count), "LOCAL_WORLD_SIZE": str(count)}
    command = [module, *map(str, arguments)]
    with log.open("ab") as file, multiprocessing.connection.Connection(os.dup(file.fileno())) as output:
        ranks = [
            start(_run_module, command, os.environ | place | {"RANK": str(n), "LOCAL_RANK": str(n)}, output)
            for n in range(count)
        ]
    try:
        while any(rank.is_alive() for rank in ranks) and not any(rank.exitcode for rank in ranks):
            multiprocessing.connection.wait([rank.sentinel for rank in ranks if rank.is_alive()], timeout=1)
    finally:
        for rank in ranks:
            rank.kill()
            rank.join()
    return [rank.exitcode for rank in ranks]


def launch(_launcher, run):
    """Takes the place of `Local.launch`, except in tests marked `torchrun`."""
    folder = run.folder
    statuses = run_ranks(run.backend.processes or 1, "grpo_recipes.worker", folder.path, log=folder.log)
    if folder.is_unfinished():
        folder.update_state(status="failed", reason=folder.crash_reason(statuses[0]), phase=None)


def start(function, *arguments):
    # The server finds these modules through its working folder, which the first test to need it may have left.
    with contextlib.chdir(Path(__file__).parents[2]):
        multiprocessing.forkserver.ensure_running()
    process = _context.Process(target=_work, args=(function, arguments))
    process.start()
    started.append(process)
    return process


def _work(function, arguments):
    atexit._clear()  # They would remove folders that later forks still need.
    # A background job ignores SIGINT, and Python leaves a signal ignored that it inherits so.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        function(*arguments)
    finally:
        atexit._run_exitfuncs()


def _run_module(command, environment, output):
    os.environ.clear()
    os.environ.update(environment)
    with output:
        os.dup2(output.fileno(), sys.stdout.fileno())
        os.dup2(output.fileno(), sys.stderr.fileno())
    standby.run_python(["-m", *command])
