"""Runs the workers on this machine, under torchrun."""

import os
import re
import shlex
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Annotated

import psutil
from pydantic import Field

from grpo_recipes.core.errors import InputError
from grpo_recipes.core.hardware import GB, Hardware
from grpo_recipes.reports.progress import Progress
from grpo_recipes.run.run import Run
from grpo_recipes.store.lock import held_locks
from grpo_recipes.system.cuda import gpu_required
from grpo_recipes.system.disk import room_for
from grpo_recipes.system.host import OWN_WAITING, cpu_has_bfloat16, import_path, usable_cores
from grpo_recipes.system.secrets import redact
from grpo_recipes.system.signals import handled_by

# Memory that goes back to the system must be cleared again for the next tensor, which took 40% of an update's time.
# So glibc's heap keeps it, in huge pages. Only large tensors, which would fragment the heap, are mapped on their own.
_CPU_ALLOCATOR = {
    "MALLOC_MMAP_THRESHOLD_": str(32 << 20),
    "MALLOC_TRIM_THRESHOLD_": str(16 << 30),
    "GLIBC_TUNABLES": "glibc.malloc.hugetlb=1",
}
_DEVICES = Path("/dev")


class Local:
    def __init__(self, grace_seconds: Annotated[int, Field(ge=0)] = 600) -> None:
        self.grace_seconds = grace_seconds

    def hardware(self, run: Run) -> Hardware:
        import torch

        if run.backend.nodes != 1:
            raise InputError(f"backend.nodes={run.backend.nodes}: the local backend has one machine. Set it to 1.")
        gpus = torch.cuda.device_count()
        if gpus or _is_given_gpus(torch.version.cuda is not None):
            with gpu_required("set CUDA_VISIBLE_DEVICES to an empty value to train on the CPU"):
                torch.cuda.get_device_properties(0)
        processes = run.backend.processes or gpus or 1
        if 0 < gpus < processes:
            raise InputError(f"backend.processes={processes}: this machine has {gpus} GPUs. Set it to {gpus} or less.")
        disk_gb = room_for(run.folder.path, run.folder.checkpoints, run.folder.model) / GB
        if not gpus:
            memory_gb = _host_memory() / processes / GB
            cores = usable_cores() / processes
            return Hardware(processes, 1, None, memory_gb, disk_gb, cores=cores, cpu_has_bfloat16=cpu_has_bfloat16())
        gpu = torch.cuda.get_device_properties(0)
        return Hardware(processes, 1, gpu.name, gpu.total_memory / GB, disk_gb, compute_capability=gpu.major)

    def describe(self, run: Run) -> str:
        return shlex.join(self._command(run))

    def launch(self, run: Run) -> None:
        folder = run.folder
        with (
            # Its own session keeps the terminal's Ctrl-C from torchrun, so that we decide what it means.
            # The workers inherit standard input and exit when it closes, which even kill -9 of this process does.
            subprocess.Popen(
                self._command(run),
                env=_environment(self.hardware(run)),
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                start_new_session=True,
                pass_fds=held_locks(),
            ) as torchrun,
            folder.log.open("ab", buffering=0) as log,
            Progress(folder) as progress,
            _forward_signals(torchrun, self.grace_seconds) as received,
        ):
            assert torchrun.stdin and torchrun.stdout
            copier = threading.Thread(target=_copy_lines, args=(torchrun.stdout, log), daemon=True)
            copier.start()
            try:
                while torchrun.poll() is None:
                    progress.refresh(stopping=bool(received))
                    time.sleep(0.25)
            finally:
                torchrun.stdin.close()
                copier.join(timeout=30)
            progress.refresh(stopping=False)
        if folder.is_unfinished():
            if received:
                folder.update_state(status="stopped", reason=f"interrupted by {received[0].name}", phase=None)
            else:
                folder.update_state(status="failed", reason=folder.crash_reason(torchrun.returncode), phase=None)

    def _command(self, run: Run) -> list[str]:
        return [
            sys.executable,
            *("-m", "torch.distributed.run"),
            f"--nproc-per-node={self.hardware(run).processes}",
            # Port 0 picks a free one, so runs on one machine do not collide.
            *("--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"),
            *("-m", "grpo_recipes.worker", str(run.folder.path)),
        ]


def _is_given_gpus(torch_has_cuda: bool) -> bool:
    """Whatever torch makes of them. A torch without CUDA is taken as a choice, unless GPUs are named."""
    if "CUDA_VISIBLE_DEVICES" in os.environ:
        return bool(re.match(r"\d|GPU-|MIG-", os.environ["CUDA_VISIBLE_DEVICES"]))
    return torch_has_cuda and any(_DEVICES.glob("nvidia[0-9]*"))


def _host_memory() -> int:
    """A container's limit may be far below the machine's memory."""
    total = psutil.virtual_memory().total
    for file in (Path("/sys/fs/cgroup/memory.max"), Path("/sys/fs/cgroup/memory/memory.limit_in_bytes")):
        with suppress(OSError, ValueError):
            total = min(total, int(file.read_text()))
    return total


def _environment(hardware: Hardware) -> dict[str, str]:
    defaults = {"GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo", "HF_HUB_DISABLE_TELEMETRY": "1"}
    if not hardware.gpu:
        defaults |= _CPU_ALLOCATOR
        if sys.platform == "darwin" and not os.environ.keys() & OWN_WAITING:
            # There torch has LLVM's OpenMP, whose spinning system/busy_cores.py cannot shorten.
            defaults["KMP_BLOCKTIME"] = "0"
    if hardware.processes > 1:
        defaults["OMP_NUM_THREADS"] = str(max(1, usable_cores() // hardware.processes))
    return {
        **defaults,
        **os.environ,
        "PYTHONPATH": import_path(),
        "PYTHONUNBUFFERED": "1",
        "GRPO_RECIPES_EXIT_WITH_STDIN": "1",
    }


def _copy_lines(source: IO[bytes], log: IO[bytes]) -> None:
    for line in source:
        # On a full disk the lines must still be taken, or the workers would wait for ever to print theirs.
        with suppress(OSError):
            log.write(redact(line.decode(errors="replace")).encode())


@contextmanager
def _forward_signals(torchrun: subprocess.Popen[bytes], grace_seconds: int) -> Iterator[list[signal.Signals]]:
    """The first signal asks the workers to save and stop. A second Ctrl-C, or the end of the grace, ends them."""
    received: list[signal.Signals] = []
    end_of_grace = threading.Timer(grace_seconds, _signal_workers, [torchrun, signal.SIGKILL])

    def handle(number: int, _: object) -> None:
        received.append(signal.Signals(number))
        if len(received) == 1:
            _signal_workers(torchrun, signal.SIGTERM)
            end_of_grace.start()
        elif number == signal.SIGINT:
            torchrun.kill()

    # An ignored SIGHUP is nohup's doing, and stays ignored.
    hangup = [] if signal.getsignal(signal.SIGHUP) == signal.SIG_IGN else [signal.SIGHUP]
    try:
        with handled_by(handle, signal.SIGINT, signal.SIGTERM, *hangup):
            yield received
    finally:
        end_of_grace.cancel()


def _signal_workers(torchrun: subprocess.Popen[bytes], number: signal.Signals) -> None:
    """torchrun itself gets the signal only before it has workers, since that of torch 2.10 kills them 30 s later."""
    has_workers = False
    with suppress(psutil.NoSuchProcess):
        for child in psutil.Process(torchrun.pid).children():
            with suppress(ProcessLookupError):
                # Each worker leads a process group, unlike a program that a library runs while it is imported.
                os.killpg(child.pid, number)
                has_workers = True
    if not has_workers:
        torchrun.send_signal(number)
