"""Lets a forked program start torchrun, and torchrun its workers, without importing the libraries again.

Before a program runs, it forks one standby for each such child that it will start. When it later calls `Popen`, a
standby takes the child's descriptors, folder and environment and runs its command. So the child knows nothing that its
parent has learned since, and signals, sessions and exit statuses work as between any parent and child.
"""

import os
import pickle
import runpy
import socket
import subprocess
import sys
from functools import partial

TORCHRUN = "torch.distributed.run"
_fork_exec = subprocess._fork_exec
_standbys = []


def run_python(words):
    """Does what `python` does with `-m MODULE ARGUMENTS` or `SCRIPT ARGUMENTS`."""
    count, beginning = _expected_children(words)
    for _ in range(count):
        ours, theirs = socket.socketpair()
        if not (pid := os.fork()):
            for connection in (ours, *(other for _, other in _standbys)):
                connection.close()
            _standbys.clear()
            return run_python(_wait_for_command(theirs))
        theirs.close()
        _standbys.append((pid, ours))
    subprocess._fork_exec, subprocess._USE_POSIX_SPAWN = partial(_hand_over, beginning), False
    if words[0] == "-m":
        sys.argv[:] = words[1:]
        sys.modules.pop(words[1], None)  # runpy warns of a module that has been imported.
        runpy.run_module(words[1], run_name="__main__", alter_sys=True)
    else:
        sys.argv[:] = words
        sys.path.insert(0, os.path.dirname(os.path.abspath(words[0])))
        runpy.run_path(words[0], run_name="__main__")


def adopt(streams, folder, variables):
    """Takes over what a new process would have inherited."""
    for own, given in enumerate(streams):
        os.dup2(given, own)
        os.close(given)
    sys.stdout.reconfigure(line_buffering=True)
    os.chdir(folder)
    os.environb.clear()
    os.environb.update(variables)


def _expected_children(words):
    """How many there will be, and how their command begins."""
    if words[:2] == ["-m", TORCHRUN]:
        from torch.distributed.run import determine_local_world_size, parse_args

        return determine_local_world_size(parse_args(words[2:]).nproc_per_node), [sys.executable, "-u"]
    return int(words[:2] == ["-m", "grpo_recipes"]), [sys.executable, "-m", TORCHRUN]


def _hand_over(beginning, *request):
    """Takes the place of the call with which `Popen` starts a process. Any other program starts as usual."""
    words, _, _, kept, folder, environment, stdin, _, _, stdout, _, stderr, _, error_pipe, _, new_session, *_ = request
    words = [*map(os.fsdecode, words)]
    if not _standbys or words[: len(beginning)] != beginning:
        return _fork_exec(*request)
    variables = dict(os.environb) if environment is None else dict(entry.split(b"=", 1) for entry in environment)
    streams = [own if given == -1 else given for own, given in enumerate((stdin, stdout, stderr))]
    command = words[2:] if words[1] == "-u" else words[1:]
    pid, connection = _standbys.pop()
    with connection:
        socket.send_fds(connection, [b"!"], [*streams, *{*kept} - {error_pipe}])
        connection.sendall(pickle.dumps((command, folder or os.getcwd(), variables, new_session)))
        assert connection.recv(1), "the standby has died"
    return pid


def _wait_for_command(connection):
    with connection, connection.makefile("rb") as file:
        _, descriptors, *_ = socket.recv_fds(connection, 1, 64)
        if not descriptors:
            os._exit(0)  # The parent has ended without needing it.
        command, folder, variables, new_session = pickle.load(file)
        adopt(descriptors[:3], folder, variables)
        sys.path[:0] = os.environ.get("PYTHONPATH", "").split(os.pathsep)
        if new_session:
            os.setsid()
        connection.sendall(b"!")
    return command
