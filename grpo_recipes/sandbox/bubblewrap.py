"""Confines Python with bubblewrap: new namespaces, and of the host only the interpreter and its libraries."""

import functools
import os
import platform
import shutil
import sys
import zoneinfo
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from grpo_recipes.sandbox import seccomp

SCRATCH_BYTES = 16 << 20


def command(python: list[str], filter_descriptor: int) -> list[str]:
    program = shutil.which("bwrap")
    if not program:
        raise OSError("bwrap is not on the PATH")
    confinement = ["--unshare-all", "--unshare-user", "--uid", "65534", "--gid", "65534", "--hostname", "sandbox"]
    confinement += ["--cap-drop", "ALL", "--die-with-parent", "--seccomp", str(filter_descriptor)]
    scratch = ["--size", str(SCRATCH_BYTES), "--tmpfs", "/tmp", "--chdir", "/tmp"]
    devices = [word for name in ("/dev/null", "/dev/urandom") for word in ("--dev-bind", name, name)]
    return [program, *confinement, *scratch, *devices, *_interpreter(python[0]), "--remount-ro", "/", *python]


@functools.cache
def _interpreter(executable: str) -> list[str]:
    standard = Path(os.__file__).resolve().parent
    multiarch = f"{platform.machine()}-linux-gnu"
    shown = [Path(executable), standard, *standard.parent.glob("lib*.so*"), Path("/lib64"), Path("/usr/lib64")]
    shown += [Path(root, multiarch) for root in ("/lib", "/usr/lib")] + list(Path("/lib").glob("ld-*"))
    shown += [Path(sys.base_prefix, "lib", multiarch), Path("/etc/ld.so.cache"), *map(Path, zoneinfo.TZPATH)]
    mounts = [word for path in dict.fromkeys(shown) if path.exists() for word in ("--ro-bind", str(path), str(path))]
    for packages in standard.glob("*-packages"):
        mounts += ["--tmpfs", str(packages), "--remount-ro", str(packages)]
    # Without /proc, the loader cannot find the libraries that lie relative to the interpreter.
    return [*mounts, "--setenv", "LD_LIBRARY_PATH", str(standard.parent)]


@contextmanager
def system_call_filter() -> Iterator[int]:
    """A file descriptor from which bubblewrap reads the filter."""
    if platform.machine() not in seccomp.MACHINES or sys.platform != "linux":
        raise OSError(f"bubblewrap is not supported on {sys.platform} {platform.machine()}")
    reading, writing = os.pipe()
    try:
        with open(writing, "wb") as pipe:
            pipe.write(seccomp.compile_filter(platform.machine()))
        yield reading
    finally:
        os.close(reading)
