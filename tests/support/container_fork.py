"""Runs a container's torchrun in a fork of the preloaded process, which joins the container's namespaces.

The job's scripts run as they are until they start torchrun. That process then only describes itself, passes signals on
and waits for the exit status (`hand_torchrun_over` in guard/sitecustomize.py). The package itself still comes from the
job's payload, but the libraries were imported before the job set any variable.
"""

import ctypes
import fcntl
import importlib
import os
import pickle
import select
import signal
import socket
import sys
import tempfile
from contextlib import suppress

from tests.support import standby

NS_GET_USERNS = 0xB701
OWN_PACKAGES = ("grpo_recipes", "hydra_plugins", "tests")


def serve(listener):
    """A pod starts torchrun again when the job has lost another pod, and a cluster's nodes start theirs together."""
    while True:
        with listener.accept()[0] as connection:
            if not os.fork():
                listener.close()
                return _take_over(connection)


def _take_over(connection):
    _, (*streams, user, mount, host, processes, network), *_ = socket.recv_fds(connection, 1, 8)
    with connection.makefile("rb") as file:
        arguments, folder, variables, mask, sys.executable, sys.path[:] = pickle.load(file)
    # Only a member of the user namespace that owns the others may join them.
    owner = fcntl.ioctl(mount, NS_GET_USERNS)
    joined = {os.stat(f"/proc/self/ns/{kind}").st_ino for kind in ("user", "net")}
    for namespace in (owner, mount, host, processes, network, user):
        if os.fstat(namespace).st_ino not in joined and ctypes.CDLL(None, use_errno=True).setns(namespace, 0):
            raise OSError(ctypes.get_errno(), "cannot join the container")
        joined.add(os.fstat(namespace).st_ino)
    # Joining a namespace of processes takes effect for children.
    if child := os.fork():
        return _relay(connection, child)
    connection.close()
    standby.adopt(streams, folder, variables)
    os.umask(mask)
    tempfile.tempdir = None
    for name in [name for name in sys.modules if name.partition(".")[0] in OWN_PACKAGES]:
        del sys.modules[name]
    importlib.invalidate_caches()
    standby.run_python(["-m", standby.TORCHRUN, *arguments])


def _relay(connection, child):
    """Passes signals one way and the exit status the other."""
    ended = os.pidfd_open(child)
    while ended not in select.select([connection, ended], [], [])[0]:
        number = connection.recv(1)
        os.kill(child, ord(number) if number else signal.SIGKILL)
        if not number:
            break
    status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    with suppress(BrokenPipeError):
        connection.sendall(bytes([status if status >= 0 else 128 - status]))
