"""Reads the logs of a job's pods, each line once and in the order of time."""

import time
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from grpo_recipes.backends.kubeflow.cluster import Cluster, Refusal, call, call_once
from grpo_recipes.core.errors import ServiceError

if TYPE_CHECKING:
    from kubernetes.client import V1Pod

# A log is asked for by its age, so each reading begins a little before the last one did.
_OVERLAP_SECONDS = 60


class PodLogs:
    """`copies` is the folder on the PVC where the pods keep their logs, if it is mounted here."""

    def __init__(self, cluster: Cluster, copies: Path | None) -> None:
        self._cluster, self._copies = cluster, copies
        # By pod: when its log was last read, and the lines of that reading, with their time stamps.
        self._read: dict[str, tuple[float, set[str]]] = {}
        self._seen_in_copies: set[str] = set()

    def new_lines(self, pods: list["V1Pod"]) -> Iterator[str]:
        # Later, a copy would repeat what has been read from its pod.
        copied = [] if self._read else self._from_copies(pods)
        lines = copied + self._from_pods(pods)
        self._seen_in_copies.update(copied)
        return (line.partition(" ")[2] for line in sorted(lines, key=lambda line: line.partition(" ")[0]))

    def _from_copies(self, pods: list["V1Pod"]) -> list[str]:
        """Those of the ranks whose pods are gone. A copy is named ATTEMPT-RANK.log."""
        present = {pod.metadata.name.rpartition("-node-0-")[2].partition("-")[0] for pod in pods}
        files = self._copies.glob("*.log") if self._copies else ()
        gone = [file for file in files if file.stem.partition("-")[2] not in present]
        return [line for file in gone for line in _lines(file.read_bytes()) if line not in self._seen_in_copies]

    def _from_pods(self, pods: list["V1Pod"]) -> list[str]:
        lines = []
        read = dict(self._read)
        now = time.time()
        for pod in pods:
            then, seen = read.get(pod.metadata.name, (0.0, set()))
            since = max(int(now - then), 0) + _OVERLAP_SECONDS if seen else None
            has_restarted = any(entry.restart_count for entry in pod.status.container_statuses or ())
            earlier = self._log(pod, since, previous=True) if has_restarted else []
            log = earlier + self._log(pod, since, previous=False)
            if log:
                lines += [line for line in dict.fromkeys(log) if line not in seen]
                read[pod.metadata.name] = now, set(log)
        # Only now, or a failure half-way would lose the lines before it.
        self._read = read
        return lines

    def _log(self, pod: "V1Pod", since_seconds: int | None, previous: bool) -> list[str]:
        def read(**options: object) -> bytes:
            """The client would refuse a log that is not all UTF-8."""
            where = pod.metadata.name, self._cluster.namespace
            options |= {"container": "node", "timestamps": True, "since_seconds": since_seconds, "previous": previous}
            return self._cluster.core.read_namespaced_pod_log(*where, _preload_content=False, **options).data

        # The outcome is in a finished pod's log. Any other may be on a lost node, and is asked again at the next poll.
        is_disrupted = any(entry.type == "DisruptionTarget" for entry in pod.status.conditions or ())
        has_finished = pod.status.phase in ("Succeeded", "Failed") and not is_disrupted
        try:
            return _lines(call(read) if has_finished else call_once(read))
        except Refusal as refusal:
            if refusal.status not in (400, 404):  # The container has not started, or the pod is gone.
                raise
        except ServiceError:
            if has_finished:
                raise
        return []


def _lines(log: bytes) -> list[str]:
    """A line without its end is still being written."""
    return log.decode(errors="replace").split("\n")[:-1]
