"""The first process of a TrainJob's pod. It runs its arguments, and runs them again only if the job has lost a pod.

When the job has failed, one pod exits with 1 and the others with 0, since Kubernetes deletes the pods of a failed job
that still run, with their logs. If the runtime restarts that container, it exits at once again.

When one pod fails or is lost, the workers of the others fail too. To tell which it was, the pods leave empty files
named ATTEMPT-RANK.STATE on the PVC. A failure is final once every pod has noted it. A lost pod notes nothing, and its
replacement opens the next attempt. This runs before anything is installed, so it imports no library.
"""

import json
import os
import re
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path

_RENDEZVOUS_SECONDS = 3600
# torchrun gives its workers 30 seconds to end.
_ENDING_SECONDS = 60
# Time for Kubernetes to learn that the other pods have ended.
_LAST_TO_EXIT_SECONDS = 5
_INTERRUPTED = 128 + signal.SIGTERM
# This volume outlives a restart of the container, but not a reboot of the node.
_RUNNING_ATTEMPT = Path("/dev/shm/grpo-recipes-attempt")


class PodRunner:
    def __init__(self, job_file: Path, command: list[str]) -> None:
        job = json.loads(job_file.read_bytes())
        self._command = command
        self._folder = Path(job["pods_folder"])
        self._grace = job["grace_seconds"]
        self._failure_marker = f"grpo-recipes:{job['token']} failure "
        self._rank, self._nodes = os.environ["PET_NODE_RANK"], int(os.environ["PET_NNODES"])
        self._attempt = 0
        self._terminating = False
        self._child: subprocess.Popen[bytes] | None = None
        self._last_line = ""
        self._gave_reason = False

    def run(self) -> int:
        signal.signal(signal.SIGTERM, self._terminate)
        os.umask(0o002)  # The next pod, or the workbench, may be another user of the same group.
        try:
            self._folder.mkdir(parents=True, exist_ok=True)
            self._run_attempts()
            if self._fails_the_job():
                time.sleep(_LAST_TO_EXIT_SECONDS if self._nodes > 1 else 0)
                return 1
            return 0 if self._job_has_ended() else _INTERRUPTED
        except OSError as error:
            self._report(f"the pod cannot write to the PVC ({error}). Check its free space, its owner and its mode.")
            return 1
        finally:
            _RUNNING_ATTEMPT.unlink(missing_ok=True)

    def _run_attempts(self) -> None:
        if _RUNNING_ATTEMPT.exists():
            self._attempt = int(_RUNNING_ATTEMPT.read_text())
            self._report("the container was killed, most likely for lack of memory. Raise backend.memory.")
            self._fail()
        else:
            newest = self._newest_attempt()
            self._join(newest + 1 if self._has_joined(newest) else newest)
        # If this rank has joined a later attempt, the cluster has given this pod up and replaced it.
        while not self._terminating:
            newest = self._newest_attempt()
            if self._has_joined(newest):
                return
            self._join(newest)

    def _join(self, attempt: int) -> None:
        self._attempt = attempt
        self._last_line = ""
        self._gave_reason = False
        _RUNNING_ATTEMPT.write_text(str(attempt))
        if not self._meet("started"):
            return
        if attempt:
            self._say("The job has lost a pod, and starts again from its last checkpoint.")
        if self._run_command() == 0:
            self._note("ended")
        elif not self._terminating:
            self._fail()

    def _fail(self) -> None:
        if self._meet("failed"):
            self._note("ended")

    def _fails_the_job(self) -> bool:
        """Whether this is the first of the pods that have failed in the attempt that ended the job."""
        attempts = {file.name.partition("-")[0] for file in self._folder.glob("*.ended")}
        failed = [file for attempt in attempts for file in self._folder.glob(f"{attempt}-*.failed")]
        return min((int(file.stem.partition("-")[2]) for file in failed), default=None) == int(self._rank)

    def _run_command(self) -> int:
        self._child = child = subprocess.Popen(
            self._command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, start_new_session=True
        )
        relay = threading.Thread(target=self._relay, args=[child.stdout], daemon=True)
        relay.start()
        _wait_until(lambda: _has_exited(child) or self._count("failed") or self._is_superseded())
        # Kubernetes replaces a pod as soon as it tells it to stop, so the workers may still be saving.
        _wait_until(lambda: _has_exited(child) or self._count("failed"), self._grace)
        ended_by_itself = _has_exited(child) and not self._terminating
        for number in (signal.SIGTERM, signal.SIGKILL):
            if not _has_exited(child):
                os.killpg(child.pid, number)
                _wait_until(lambda: _has_exited(child), _ENDING_SECONDS)
        relay.join(5)
        status = child.wait()
        if status not in (0, _INTERRUPTED) and ended_by_itself and not self._gave_reason:
            self._report(f"pod {self._rank} ended with status {status}: {self._last_line[:500]}")
        return status

    def _meet(self, state: str) -> bool:
        """Notes the state, and returns whether all pods did so in an attempt that still matters."""

        def is_over() -> bool:
            return self._terminating or self._is_superseded() or self._job_has_ended()

        self._note(state)
        if not _wait_until(lambda: self._count(state) == self._nodes or is_over(), _RENDEZVOUS_SECONDS):
            self._report("a pod of the job has been missing for an hour. Repeat the command when the cluster has room.")
            self._note("failed")
            self._note("ended")
        return not is_over()

    def _terminate(self, *_: object) -> None:
        self._terminating = True
        if self._child:
            self._child.terminate()

    def _note(self, state: str) -> None:
        (self._folder / f"{self._attempt}-{self._rank}.{state}").touch()

    def _count(self, state: str) -> int:
        return len(list(self._folder.glob(f"{self._attempt}-*.{state}")))

    def _has_joined(self, attempt: int) -> bool:
        return any(self._folder.glob(f"{attempt}-{self._rank}.started"))

    def _newest_attempt(self) -> int:
        return max((int(file.name.partition("-")[0]) for file in self._folder.glob("*.started")), default=0)

    def _is_superseded(self) -> bool:
        return self._newest_attempt() > self._attempt

    def _job_has_ended(self) -> bool:
        return any(self._folder.glob("*.ended"))

    def _relay(self, output: Iterable[bytes]) -> None:
        for raw in output:
            line = raw.decode(errors="replace").rstrip("\n")
            self._say(line)
            self._gave_reason |= self._failure_marker in line
            if re.search(r"\w", line):
                self._last_line = line.strip()

    def _report(self, reason: str) -> None:
        self._say(self._failure_marker + json.dumps({"reason": reason}))

    def _say(self, line: str) -> None:
        """A pod's log goes when the pod does, so the PVC gets a copy."""
        sys.stdout.buffer.write(f"{line}\n".encode())
        sys.stdout.flush()
        with suppress(OSError), (self._folder / f"{self._attempt}-{self._rank}.log").open("ab") as copy:
            copy.write(f"{datetime.now(UTC):%Y-%m-%dT%H:%M:%S.%fZ} {line}\n".encode())


def _has_exited(child: subprocess.Popen[bytes]) -> bool:
    """Also collects the orphans, as a container's first process must."""
    with suppress(ChildProcessError):
        while True:
            ended = os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)
            if not ended or ended.si_pid == child.pid:
                break
            os.waitpid(ended.si_pid, 0)
    return child.poll() is not None


def _wait_until(condition: Callable[[], object], seconds: float = float("inf")) -> bool:
    deadline = time.monotonic() + seconds
    while not condition():
        if time.monotonic() > deadline:
            return False
        time.sleep(0.3)
    return True


if __name__ == "__main__":
    sys.exit(PodRunner(Path(__file__).with_name("job.json"), sys.argv[1:]).run())
