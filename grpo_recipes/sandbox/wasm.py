"""Confines Python as WebAssembly, which needs no privilege. componentize-py supplies CPython, and wasmtime runs it."""

import fcntl
import functools
import hashlib
import importlib.metadata
import inspect
import os
import platform
import subprocess
import sys
import tempfile
from pathlib import Path

from grpo_recipes.sandbox import guest, wasm_host

PACKAGES = ("componentize-py", "wasmtime")
_WORLD = "package local:sandbox;\nworld sandbox { export run: func() -> u8; }\n"
# The guest has no files, so it can import only what was imported when it was built. That is all of the standard library
# that exists on WASI, except what acts when it is imported, needs a screen, or only installs packages.
_APPLICATION = """
import importlib, pkgutil, sys, warnings
import guest

LEFT_OUT = "__main__ antigravity this idlelib tkinter turtle turtledemo test ensurepip venv".split()

def load(name):
    if name.rpartition(".")[2] in LEFT_OUT:
        return
    try:
        module = importlib.import_module(name)
    except Exception:
        return
    for child in pkgutil.iter_modules(getattr(module, "__path__", [])):
        load(f"{name}.{child.name}")

with warnings.catch_warnings(action="ignore"):
    for name in sorted(sys.stdlib_module_names):
        load(name)

class WitWorld:
    def run(self):
        return guest.main()
"""


def command(seconds: int, memory_bytes: int) -> list[str]:
    host = [sys.executable, "-S", "-P", "-c", _host_source(), os.pathsep.join(sys.path)]
    return [*host, "run", str(_compiled()), str(seconds), str(memory_bytes)]


@functools.cache
def _host_source() -> str:
    return inspect.getsource(wasm_host)


@functools.cache
def _compiled() -> Path:
    """Building takes about a minute, once for each machine."""
    try:
        versions = [importlib.metadata.version(name) for name in PACKAGES]
    except importlib.metadata.PackageNotFoundError as error:
        raise OSError(f"{error.name} is not installed") from error
    sources = {"application.py": _APPLICATION, "guest.py": inspect.getsource(guest), "world.wit": _WORLD}
    key = hashlib.sha256(repr([versions, sources, _host_source(), platform.machine()]).encode()).hexdigest()[:16]
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "grpo-recipes")
    cache.mkdir(parents=True, exist_ok=True)
    target = cache / f"python-{key}.cwasm"
    with (cache / ".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not target.exists():
            with tempfile.TemporaryDirectory(dir=cache) as scratch:
                _build(Path(scratch), sources).rename(target)
    return target


def _build(folder: Path, sources: dict[str, str]) -> Path:
    for name, text in sources.items():
        (folder / name).write_text(text, encoding="utf-8")
    componentize = (
        "import sys; sys.path += sys.argv.pop(1).split(':'); import componentize_py; componentize_py.script()"
    )
    steps = (
        [componentize, "-d", "world.wit", "-w", "sandbox", "componentize", "application", "-o", "python.wasm"],
        [_host_source(), "compile", "python.wasm", "python.cwasm"],
    )
    for code, *arguments in steps:
        # Without an environment, since the build would keep one in its snapshot of the interpreter.
        step = [sys.executable, "-S", "-P", "-c", code, os.pathsep.join(sys.path), *arguments]
        done = subprocess.run(step, cwd=folder, env={"VIRTUAL_ENV": str(folder)}, capture_output=True, text=True)
        if done.returncode:
            raise OSError(f"the WebAssembly Python could not be built: {' '.join(done.stderr.split())[-300:]}")
    return folder / "python.cwasm"
