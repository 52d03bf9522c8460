"""Runs parts one after another, each in a process of its own, and ends them in time."""

import shutil
import signal
import subprocess
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from benchmarks.gpu import results
from benchmarks.gpu.paths import ROOT

# The exit status of a part that this machine cannot run.
LEFT_OUT = 77
# An interrupted part gets so long to say where it was.
_GRACE_SECONDS = 3
_TAIL_CHARACTERS = 6000


@dataclass(frozen=True)
class Part:
    """`scratch` is a folder that exists only while the part runs."""

    name: str
    command: list[str]
    scratch: Path
    spare: bool = False


def time_limit(seconds_left: float, later: list[Part]) -> float:
    """A part may take twice an equal share, so one that hangs leaves time for those after it."""
    return seconds_left * 2 / (2 + sum(not part.spare for part in later))


def run_parts(parts: list[Part], deadline: float, out: Path, environment: dict[str, str]) -> dict[str, str]:
    """Returns each part's status. `deadline` is a time of `time.monotonic`."""
    statuses = {}
    for number, part in enumerate(parts):
        started = time.monotonic()
        if started < deadline:
            status, detail = _run(part, time_limit(deadline - started, parts[number + 1 :]), out, environment)
        else:
            status, detail = "not started", ""
        report(out, part.name, status, time.monotonic() - started, detail)
        statuses[part.name] = status
    return statuses


def report(out: Path, name: str, status: str, seconds: float, detail: str = "") -> None:
    record = {"kind": "part", "part": name, "status": status, "seconds": seconds, "detail": detail}
    results.append(out, record)
    (out / "summary.txt").write_text(results.summary(out), encoding="utf-8")
    print(results.describe(record), flush=True)


def _run(part: Part, seconds: float, out: Path, environment: dict[str, str]) -> tuple[str, str]:
    part.scratch.mkdir()
    with (out / "log.txt").open("ab", buffering=0) as log:
        log.write(f"\n===== {part.name}\n".encode())
        process = subprocess.Popen(
            part.command, cwd=ROOT, env=environment, stdin=subprocess.DEVNULL, stdout=log, stderr=log
        )
        try:
            exit_status = process.wait(seconds)
        except subprocess.TimeoutExpired:
            exit_status = None
        finally:
            if process.poll() is None:
                _stop(process)
        last_line = _tail(out / "log.txt").strip().splitlines()[-1]
        if exit_status != 0:
            for run_log in sorted(part.scratch.glob("*/run.log")):
                log.write(f"----- The end of the workers' log\n{_tail(run_log)}".encode())
    shutil.rmtree(part.scratch, ignore_errors=True)
    if exit_status is None:
        return "out of time", ""
    if exit_status == 0:
        return "passed", ""
    if exit_status < 0:
        return "failed", f"it was killed by {signal.Signals(-exit_status).name}."
    return "left out" if exit_status == LEFT_OUT else "failed", last_line


def _stop(process: subprocess.Popen[bytes]) -> None:
    """torchrun and its workers are in sessions of their own, which a signal to the process group would miss."""
    # It may have come with the bundle, which is installed by now.
    import psutil

    parent = psutil.Process(process.pid)
    family = {parent, *parent.children(recursive=True)}
    process.send_signal(signal.SIGINT)
    with suppress(subprocess.TimeoutExpired):
        process.wait(_GRACE_SECONDS)
    for member in list(family):
        with suppress(psutil.NoSuchProcess):
            family.update(member.children(recursive=True))
    for member in family:
        with suppress(psutil.NoSuchProcess):
            member.kill()
    # A process that is stuck in the GPU's driver outlives even that.
    with suppress(subprocess.TimeoutExpired):
        process.wait(_GRACE_SECONDS)


def _tail(file: Path) -> str:
    return file.read_text(encoding="utf-8", errors="replace")[-_TAIL_CHARACTERS:]
