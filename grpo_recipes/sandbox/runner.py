"""Runs a model's Python in a sandbox, and tells what the program did from what the sandbox failed to do."""

import functools
import inspect
import json
import os
import selectors
import signal
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from typing import Literal

from grpo_recipes.config.schema import Sandbox
from grpo_recipes.core.errors import InputError, ServiceError, first_line
from grpo_recipes.sandbox import bubblewrap, guest, wasm

_START_SECONDS = 60
_WALL_SECONDS_PER_CPU_SECOND = 3
_OUT_OF_CPU = (-signal.SIGXCPU, 128 + signal.SIGXCPU)


class SandboxError(ServiceError):
    """The sandbox itself failed, which says nothing about the program."""


@dataclass(frozen=True)
class Outcome:
    output: str
    errors: str
    status: int
    limit: Literal["time", "output"] | None


class Runner:
    def __init__(self, settings: Sandbox) -> None:
        self._settings = settings
        self.kind = working_kind(settings.kind)

    def run(self, code: str, stdin: str = "") -> Outcome:
        return _run(self.kind, self._settings, code, stdin)


@functools.cache
def working_kind(wanted: str) -> str:
    reasons = []
    kinds = ["bubblewrap", "wasm"] if wanted == "auto" else [wanted]
    for kind in kinds:
        try:
            outcome = _run(kind, Sandbox(), "print(input())", "works")
            if outcome.output == "works\n":
                return kind
            reasons.append(f"{kind}: {outcome.errors.strip()}")
        except SandboxError as error:
            reasons.append(f"{kind}: {first_line(error)}")
    raise InputError(
        f"sandbox.kind={wanted}: no sandbox works here, so the model's code is not run ({'; '.join(reasons)}). "
        "Install bubblewrap or the extra `wasm`. To let that code reach your files and network, set "
        "sandbox.kind=unconfined."
    )


def _run(kind: str, settings: Sandbox, code: str, stdin: str) -> Outcome:
    memory = settings.memory_mb << 20
    limits = {"CPU": settings.seconds, "AS": memory, "FSIZE": bubblewrap.SCRATCH_BYTES, "NOFILE": 64, "CORE": 0}
    job = json.dumps({"code": code, "limits": limits}).encode()
    python = [os.path.realpath(sys.executable), "-S", "-s", "-P", "-X", "utf8", "-c", _guest_source()]
    with ExitStack() as stack:
        command = python
        descriptors: list[int] = []
        folder = "/"
        try:
            if kind == "bubblewrap":
                descriptors.append(stack.enter_context(bubblewrap.system_call_filter()))
                command = bubblewrap.command(python, descriptors[0])
            elif kind == "wasm":
                command = wasm.command(settings.seconds, memory)
            else:
                folder = stack.enter_context(tempfile.TemporaryDirectory(ignore_cleanup_errors=True))
            pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
            process = subprocess.Popen(  # type: ignore[call-overload]
                command, env={"PYTHONHASHSEED": "0"}, cwd=folder, pass_fds=descriptors, start_new_session=True, **pipes
            )
        except OSError as error:
            raise SandboxError(f"The sandbox could not be started: {first_line(error)}") from error
        stack.enter_context(process)
        return _communicate(process, b"%010d" % len(job) + job + stdin.encode(errors="replace"), settings)


@functools.cache
def _guest_source() -> str:
    return inspect.getsource(guest)


def _communicate(process: subprocess.Popen[bytes], stdin: bytes, settings: Sandbox) -> Outcome:
    assert process.stdin and process.stdout and process.stderr
    output, errors = bytearray(), bytearray()
    unsent = memoryview(stdin)
    deadline = time.monotonic() + _START_SECONDS
    ready = False
    limit: Literal["time", "output"] | None = None
    os.set_blocking(process.stdin.fileno(), False)
    with selectors.DefaultSelector() as selector:
        selector.register(process.stdin, selectors.EVENT_WRITE)
        selector.register(process.stdout, selectors.EVENT_READ, output)
        selector.register(process.stderr, selectors.EVENT_READ, errors)
        try:
            while selector.get_map() and not limit:
                for key, _ in selector.select(deadline - time.monotonic()):
                    if key.data is None:
                        unsent = _send(key.fd, unsent)
                        if not unsent:
                            selector.unregister(key.fd)
                            process.stdin.close()
                    else:
                        part = os.read(key.fd, 1 << 16)
                        key.data.extend(part)
                        if not part:
                            selector.unregister(key.fd)
                if not ready and output.startswith(guest.READY):
                    ready = True
                    deadline = time.monotonic() + _WALL_SECONDS_PER_CPU_SECOND * settings.seconds
                if len(output) + len(errors) > settings.output_kb << 10:
                    limit = "output"
                elif time.monotonic() > deadline:
                    limit = "time"
            process.wait(0 if limit else max(deadline - time.monotonic(), 0))
        except subprocess.TimeoutExpired:
            limit = limit or "time"
        finally:
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(process.pid, signal.SIGKILL)
    status = process.wait()
    stderr = errors.decode(errors="replace")
    if not ready:
        raise SandboxError(f"The sandbox did not start: {(stderr.strip() or f'status {status}').splitlines()[-1]}")
    text = output[len(guest.READY) : settings.output_kb << 10].decode(errors="replace")
    return Outcome(text, stderr, status, "time" if status in _OUT_OF_CPU else limit)


def _send(descriptor: int, unsent: memoryview) -> memoryview:
    try:
        return unsent[os.write(descriptor, unsent[: 1 << 16]) :]
    except BrokenPipeError:
        return unsent[:0]
