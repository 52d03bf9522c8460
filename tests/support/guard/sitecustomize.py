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


if __name__ == "sitecustomize":
    sys.addaudithook(end_program)
    collect_garbage_seldom()
