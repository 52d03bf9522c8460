"""Keeps tests on loopback. On PYTHONPATH, it also ends any Python program that a test starts and that reaches out."""

import gc
import ipaddress
import os
import sys

EVENTS = frozenset({"socket.connect", "socket.sendto", "socket.getaddrinfo"})


def outside_host(event, arguments):
    if event in ("socket.connect", "socket.sendto") and isinstance(arguments[1], tuple):
        host = arguments[1][0]
    elif event == "socket.getaddrinfo" and arguments[0]:
        host = arguments[0] if isinstance(arguments[0], str) else arguments[0].decode()
    else:
        return None
    try:
        address = ipaddress.ip_address(host)
    except ValueError:
        # A name without a dot is this machine's, and the connection that follows is checked by its address.
        return host if "." in host and host != os.uname().nodename else None
    return None if address.is_loopback or address.is_unspecified else host


def end_program(event, arguments):
    # pytest's own workers have the guard of conftest.py, which knows the tests that may download.
    if event in EVENTS and "tests.conftest" not in sys.modules and (host := outside_host(event, arguments)):
        os.write(2, f"a test's program reached for {host}\n".encode())
        os._exit(97)


def collect_garbage_seldom():
    """At Python's own thresholds, a third of the time that importing the libraries takes is spent collecting."""
    gc.set_threshold(100_000, 20, 20)


def hand_torchrun_over(address):
    """If this process is about to be torchrun, tests/support/container_fork.py does its work."""
    words = sys.orig_argv[2:] if sys.orig_argv[1:2] == ["-m"] else sys.orig_argv[1:]
    if not words or os.path.basename(words[0]) not in ("torchrun", "torch.distributed.run"):
        return
    import pickle
    import signal
    import socket

    connection = socket.socket(socket.AF_UNIX)
    connection.connect(f"\0{address}")
    namespaces = [os.open(f"/proc/self/ns/{kind}", os.O_RDONLY) for kind in ("user", "mnt", "uts", "pid", "net")]
    socket.send_fds(connection, [b"!"], [0, 1, 2, *namespaces])
    description = (words[1:], os.getcwd(), dict(os.environb), os.umask(0), sys.executable, sys.path)
    connection.sendall(pickle.dumps(description))
    if signal.getsignal(signal.SIGTERM) != signal.SIG_IGN:
        signal.signal(signal.SIGTERM, lambda number, _: connection.sendall(bytes([number])))
    os._exit(ord(connection.recv(1) or b"\1"))


if __name__ == "sitecustomize":
    sys.addaudithook(end_program)
    collect_garbage_seldom()
    if "TESTS_FORK_ADDRESS" in os.environ:
        # A fork has the libraries of .venv, which pip takes ten seconds to confirm. The other replays run the real pip.
        if sys.orig_argv[1:4] == ["-m", "pip", "install"]:
            os._exit(0)
        hand_torchrun_over(os.environ["TESTS_FORK_ADDRESS"])
