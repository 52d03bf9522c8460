"""Stands in for a container: this Python is the image, and the checkout and the test's files are out of reach."""

import signal
import socket
import subprocess
import sys
import threading
import uuid
from pathlib import Path

import psutil

from tests.support import container_fork, forking
from tests.support.needs import program

ROOT = Path(__file__).resolve().parents[2]


class Container:
    """`mounts` maps paths inside to folders or files here. Everything else is read-only."""

    # The marker `forked_jobs` sets this.
    forks_torchrun = False

    def __init__(self, command, environment, mounts, hostname, user=None):
        # bwrap cannot mount on a symbolic link.
        data = [folder.resolve() for folder in (ROOT.parent / "shared", Path.home() / ".cache") if folder.is_dir()]
        hidden = ["/tmp", "/opt", "/mnt", ROOT, *data]
        # The environment with the oldest torch takes its other packages from .venv.
        packages = [path for path in sys.path if path.endswith("site-packages") and Path(path).is_dir()]
        image = {path: path for path in (sys.base_prefix, sys.prefix, *packages)}
        image |= {"/opt/guard": ROOT / "tests/support/guard"}
        image |= {Path(program("bwrap")).parents[1]: Path(program("bwrap")).parents[1]}
        arguments = ["--ro-bind", "/", "/", "--dev", "/dev", "--unshare-pid", "--as-pid-1", "--proc", "/proc"]
        arguments += [word for path in hidden for word in ("--tmpfs", path)]
        arguments += [word for inside, here in image.items() for word in ("--ro-bind", here, inside)]
        arguments += [word for inside, here in mounts.items() for word in ("--bind", here, inside)]
        if user:
            arguments += ["--unshare-user", "--uid", user, "--gid", "0"]
            arguments += [word for path in hidden for word in ("--remount-ro", path)]
        arguments += ["--unshare-uts", "--hostname", hostname, "--die-with-parent", "--chdir", "/"]
        own = {
            "PATH": f"{sys.prefix}/bin:/usr/local/bin:/usr/bin:/bin:{Path(program('bwrap')).parent}",
            "PYTHONPATH": "/opt/guard",
            "GLOO_SOCKET_IFNAME": "lo",
            "OMP_NUM_THREADS": "1",
            "PIP_NO_INDEX": "1",
            "PIP_DISABLE_PIP_VERSION_CHECK": "1",
            "AWS_EC2_METADATA_DISABLED": "true",
        }
        self.lines, self._fork = [], None
        if self.forks_torchrun:
            own["TESTS_FORK_ADDRESS"] = address = uuid.uuid4().hex
            with socket.create_server(f"\0{address}", family=socket.AF_UNIX) as listener:
                self._fork = forking.start(container_fork.serve, listener)
        self.process = subprocess.Popen(
            [program("bwrap"), *map(str, arguments), *command],
            env=own | environment,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
        self._reader = threading.Thread(target=self._read, daemon=True)
        self._reader.start()

    def has_said(self, text):
        assert self.process.poll() is None, self.output
        return text in self.output

    @property
    def output(self):
        return "\n".join(self.lines)

    def signal(self, number):
        """Only to the first process, as a container's runtime does."""
        for first in psutil.Process(self.process.pid).children():
            first.send_signal(number)

    def kill(self):
        if self.process.poll() is None:
            self.signal(signal.SIGKILL)
        self.wait()

    def wait(self):
        status = self.process.wait(timeout=540)
        self._reader.join()
        return status

    def _read(self):
        with self.process.stdout as output:
            for line in output:
                self.lines.append(line.rstrip("\n"))
        if self._fork:
            self._fork.kill()


def hosts_file(folder, *names):
    (folder / "hosts").write_text(f"127.0.0.1 localhost {' '.join(names)}\n")
    return {"/etc/hosts": folder / "hosts"}
