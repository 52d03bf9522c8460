"""The driver of a Ray job. It reserves the nodes, runs the command of ray.json on each, and relays what they print.

A worker or a node that is lost starts all nodes again, and they go on from the last checkpoint. A failure of the run
itself ends the job. This runs on the cluster's own Python before anything is installed, so it imports only Ray.
"""

from __future__ import annotations

import json
import os
import queue
import re
import shutil
import signal
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

_POLL_SECONDS = 0.2
# When one node fails, the others get this long to tell their side.
_LAST_WORDS_SECONDS = 5
_KILLED = re.compile(r"failed \(exitcode: -(9|15)\)")


class Failure(Exception):
    pass


class Loss(Exception):
    pass


def shortage(nodes: Iterable[Mapping[str, float]], bundle: Mapping[str, float], count: int) -> str | None:
    """Why these nodes could not hold the job, even if they were idle."""
    fitting = sum(all(node.get(name, 0) >= amount for name, amount in bundle.items()) for node in nodes)
    return None if fitting >= count else f"the job needs {_in_words(bundle, count)}, and the cluster has {fitting}"


def _in_words(bundle: Mapping[str, float], count: int) -> str:
    amounts = ", ".join(f"{amount:g} {name}" for name, amount in bundle.items())
    return f"{count} {'nodes' if count > 1 else 'node'} with {amounts}"


class NodeRunner:
    """An actor on each node. Its methods return a problem as text, which Ray would wrap in a traceback if raised."""

    def __init__(self, plan: dict[str, Any]) -> None:
        self._plan = plan
        self._secrets: dict[str, str] = {}
        self._lines: queue.SimpleQueue[str] = queue.SimpleQueue()

    def meeting_place(self) -> dict[str, str]:
        import ray

        with socket.create_server(("", 0)) as free:
            return {"PET_MASTER_ADDR": ray.util.get_node_ip_address(), "PET_MASTER_PORT": str(free.getsockname()[1])}

    def share_payload(self) -> str | None:
        """A launch that sees the shared folder has put the payload there, and sent only the code through Ray."""
        target = self._plan["shared_payload"]
        try:
            if target and Path("train").exists():
                shutil.copytree(".", target, dirs_exist_ok=True, copy_function=shutil.copyfile)
        except OSError as error:
            return f"backend.storage cannot be written on the nodes ({error}). Check its path, its owner and its space."
        return None

    def start(self, variables: dict[str, str]) -> str | None:
        shared = self._plan["shared_payload"]
        if shared and not Path(shared, "code/job.json").exists():
            return (
                f"the node {socket.gethostname()} does not see {shared}. "
                "backend.storage must be a folder that all nodes share, and backend.mount the same folder."
            )
        for name, file in self._plan["secrets"].items():
            try:
                self._secrets[name] = value = Path(file).expanduser().read_text(encoding="utf-8").strip()
            except (OSError, ValueError) as error:
                cause = getattr(error, "strerror", "it is not text")
                return f"backend.secrets.{name}: the node {socket.gethostname()} cannot read {file} ({cause})."
            # The second name keeps the value out of the workers' own messages.
            variables = {**variables, name: value, f"GRPO_RECIPES_{name}_SECRET": value}
        # The workers end when their standard input does, which it also does if this actor is killed.
        own = {"GRPO_RECIPES_PYTHON": sys.executable, "GRPO_RECIPES_EXIT_WITH_STDIN": "1"}
        self._child = subprocess.Popen(
            self._plan["command"],
            env={**os.environ, **own, **self._plan["environment"], **variables},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
        )
        self._reader = threading.Thread(target=self._read, args=[self._child.stdout], daemon=True)
        self._reader.start()
        return None

    def poll(self) -> tuple[list[str], int | None]:
        status = self._child.poll()
        if status is not None:
            self._reader.join(1)
        return [self._lines.get() for _ in range(self._lines.qsize())], status

    def stop(self) -> None:
        self._child.terminate()

    def end(self) -> None:
        """Spares the first process, which then deletes the node's temporary files."""
        import psutil  # Ray brings it along.

        with suppress(AttributeError, psutil.Error, subprocess.TimeoutExpired):
            for process in psutil.Process(self._child.pid).children(recursive=True):
                with suppress(psutil.Error):
                    process.kill()
            self._child.wait(_LAST_WORDS_SECONDS)

    def _read(self, output: Iterable[bytes]) -> None:
        for raw in output:
            line = raw.decode(errors="replace").rstrip("\n")
            for name, value in self._secrets.items():
                if len(value) >= 8:
                    line = line.replace(value, f"<{name}>")
            self._lines.put(line)


class Driver:
    def __init__(self, plan: dict[str, Any]) -> None:
        self._plan = plan
        self._stopping = False
        self._said = ""

    def run(self) -> int:
        import ray

        ray.init(log_to_driver=False, logging_level="ERROR")
        # Ray's stop reaches this process alone, since the actors are no children of it.
        signal.signal(signal.SIGTERM, lambda *_: setattr(self, "_stopping", True))
        most = self._plan["max_restarts"]
        try:
            for restart in range(most + 1):
                try:
                    return self._attempt()
                except Loss as loss:
                    if self._stopping:
                        return 1
                    self._phase(f"{loss}" if restart == most else f"{loss}, so the run starts again")
                    if restart == most:
                        raise Failure(f"{loss}, and backend.max_restarts={most} is used up.") from None
        except Failure as failure:
            self._announce("failure", {"reason": str(failure)})
        return 1

    def _attempt(self) -> int:
        import ray
        from ray.util.scheduling_strategies import PlacementGroupSchedulingStrategy

        bundle, count = self._plan["bundle"], self._plan["nodes"]
        nodes = []
        group = ray.util.placement_group([bundle] * count, strategy="STRICT_SPREAD")
        try:
            if not self._wait_for(group):
                return 1
            self._phase("installing the requirements")
            runner = ray.remote(num_cpus=bundle["CPU"], num_gpus=bundle.get("GPU", 0))(NodeRunner)
            for rank in range(count):
                place = PlacementGroupSchedulingStrategy(group, placement_group_bundle_index=rank)
                nodes.append(runner.options(scheduling_strategy=place).remote(self._plan))
            meeting = ray.get(nodes[0].meeting_place.remote())
            _require([ray.get(nodes[0].share_payload.remote())])
            _require(ray.get([node.start.remote(meeting | {"PET_NODE_RANK": str(n)}) for n, node in enumerate(nodes)]))
            return self._watch(nodes)
        except (ray.exceptions.RayActorError, ray.exceptions.OutOfMemoryError) as error:
            print(error, flush=True)
            raise Loss("a node ran out of memory" if "low on memory" in str(error) else "a node was lost") from None
        finally:
            ray.wait([node.end.remote() for node in nodes], num_returns=len(nodes), timeout=2 * _LAST_WORDS_SECONDS)
            ray.util.remove_placement_group(group)

    def _wait_for(self, group: Any) -> bool:
        """A busy cluster is waited for without limit, and one that is too small only as long as it may grow."""
        import ray

        bundle, count, minutes = self._plan["bundle"], self._plan["nodes"], self._plan["scale_up_minutes"]
        last_possible = time.monotonic()
        ready = group.ready()
        while not (self._stopping or ray.wait([ready], timeout=1)[0]):
            lack = shortage([node["Resources"] for node in ray.nodes() if node["Alive"]], bundle, count)
            self._phase(f"waiting: {lack}" if lack else f"waiting until the cluster frees {_in_words(bundle, count)}")
            if not lack:
                last_possible = time.monotonic()
            elif time.monotonic() - last_possible > minutes * 60:
                raise Failure(
                    f"{lack}. Lower backend.nodes, backend.gpus or backend.cpus, or raise backend.scale_up_minutes."
                )
        return not self._stopping

    def _watch(self, nodes: list[Any]) -> int:
        import ray

        marker = self._plan["marker"]
        last_lines = [""] * len(nodes)
        has_begun = gave_reason = was_killed = was_told = False
        deadline = float("inf")
        first = None
        while True:
            polled = ray.get([node.poll.remote() for node in nodes])
            for rank, (lines, status) in enumerate(polled):
                for line in lines:
                    print(line, flush=True)
                    has_begun |= f'{marker}state {{"status": "running"' in line
                    gave_reason |= f"{marker}failure " in line
                    was_killed |= bool(_KILLED.search(line))
                    if re.search(r"\w", line):
                        last_lines[rank] = line.strip()
                if status and first is None:
                    first = rank
                    deadline = min(deadline, time.monotonic() + _LAST_WORDS_SECONDS)
                    was_killed |= status in (-signal.SIGKILL, 128 + signal.SIGKILL)
            if all(status is not None for _, status in polled) or time.monotonic() > deadline:
                break
            if self._stopping and not was_told:
                if not has_begun:
                    return 1  # There is nothing to save yet.
                ray.get([node.stop.remote() for node in nodes])
                was_told = True
                deadline = min(deadline, time.monotonic() + self._plan["grace_seconds"])
            time.sleep(_POLL_SECONDS)
        if first is None or self._stopping:
            return int(any(status != 0 for _, status in polled))
        if was_killed or polled[first][1] == 128 + signal.SIGTERM:
            raise Loss("a worker was killed, perhaps for lack of memory" if was_killed else "a node was told to end")
        if not gave_reason:
            raise Failure(f"node {first} ended with status {polled[first][1]}: {last_lines[first][:500]}")
        return 1

    def _phase(self, phase: str) -> None:
        """It also withdraws the failures that the other workers report when one is lost."""
        if phase != self._said:
            self._said = phase
            self._announce("state", {"status": "running", "reason": None, "phase": phase})

    def _announce(self, kind: str, content: dict[str, Any]) -> None:
        print(f"{self._plan['marker']}{kind} {json.dumps(content)}", flush=True)


def _require(problems: Iterable[str | None]) -> None:
    for problem in problems:
        if problem:
            raise Failure(problem)


if __name__ == "__main__":
    sys.exit(Driver(json.loads(Path(__file__).with_name("ray.json").read_bytes())).run())
