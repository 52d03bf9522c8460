"""A network of its own for a cluster's daemons, which has nothing but loopback."""

import ctypes
import fcntl
import os
import socket
import struct
import uuid
from contextlib import contextmanager

from tests.support import container_fork, forking, needs
from tests.support.sandbox import Container, hosts_file

CLONE_NEWNET, SIOCSIFFLAGS, SIOCSIFADDR, IFF_UP = 0x40000000, 0x8914, 0x8916, 1


class Network:
    """`forks` is the override with which a job's torchrun and workers are forks, and install nothing."""

    def __init__(self, folder):
        self.folder, self.hosts, address = folder, {}, uuid.uuid4().hex
        self._names = hosts_file(folder, "head", "node1", "node2")
        self.forks = f"backend.env.TESTS_FORK_ADDRESS=fork{address}"
        with socket.create_server(f"\0fork{address}", family=socket.AF_UNIX) as listener:
            self._fork_server = forking.start(container_fork.serve, listener)

    def start(self, name, script, environment, mounts):
        """Bash stays as the host's first process, and collects the orphans."""
        self.hosts[name] = Container(["bash", "-c", f"{script} & wait"], environment, self._names | mounts, name)

    def close(self):
        for host in self.hosts.values():
            host.kill()
        self._fork_server.kill()


@contextmanager
def isolated(folder):
    """Moves this thread, and so all that it starts, into a new network namespace."""
    needs.use("root")
    forking.start(int).join()  # The server of the forks must stay outside, for later tests.
    libc = ctypes.CDLL(None, use_errno=True)
    with open("/proc/thread-self/ns/net") as before:
        assert libc.unshare(CLONE_NEWNET) == 0, os.strerror(ctypes.get_errno())
        try:
            with socket.socket() as control:
                fcntl.ioctl(control, SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", IFF_UP))
                # Slurm resolves no address on a host whose only one is 127.0.0.1.
                second = struct.pack("16sH2x4s16x", b"lo:1", socket.AF_INET, socket.inet_aton("127.0.0.2"))
                fcntl.ioctl(control, SIOCSIFADDR, second)
            assert [name for _, name in socket.if_nameindex()] == ["lo"]
            network = Network(folder)
            try:
                yield network
            finally:
                network.close()
        finally:
            assert libc.setns(before.fileno(), CLONE_NEWNET) == 0
