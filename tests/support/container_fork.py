"""Runs a container's torchrun in a fork of the preloaded process, which joins the container's namespaces.

The job's scripts run as they are until they start torchrun. That process then only describes itself and waits for the
exit status (`hand_torchrun_over` in guard/sitecustomize.py). The package itself still comes from the job's payload, but
the libraries were imported before the job set any variable.
"""

import ctypes
import fcntl
import importlib
import os
import pickle
import socket
import sys
import tempfile

from tests.support import standby

NS_GET_USERNS = 0xB701
OWN_PACKAGES = ("grpo_recipes", "hydra_plugins", "tests")


def serve(listener):
    with listener:
        connection, _ = listener.accept()
    _, (*streams, user, mount, host, processes), *_ = socket.recv_fds(connection, 1, 7)
    with connection.makefile("rb") as file:
        arguments, folder, variables, sys.executable, sys.path[:] = pickle.load(file)
    # Only a member of the user namespace that owns the others may join them.
    owner = fcntl.ioctl(mount, NS_GET_USERNS)
    joined = {os.stat("/proc/self/ns/user").st_ino}
    for namespace in (owner, mount, host, processes, user):
        if os.fstat(namespace).st_ino not in joined and ctypes.CDLL(None, use_errno=True).setns(namespace, 0):
            raise OSError(ctypes.get_errno(), "cannot join the container")
        joined.add(os.fstat(namespace).st_ino)
    # Joining a namespace of processes takes effect for children.
    if child := os.fork():
        status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        connection.sendall(bytes([status if status >= 0 else 128 - status]))
        return
    connection.close()
    standby.adopt(streams, folder, variables)
    tempfile.tempdir = None
    for name in [name for name in sys.modules if name.partition(".")[0] in OWN_PACKAGES]:
        del sys.modules[name]
    importlib.invalidate_caches()
    standby.run_python(["-m", standby.TORCHRUN, *arguments])
