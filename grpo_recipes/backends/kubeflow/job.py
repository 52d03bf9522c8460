"""A TrainJob: its state, its pods' logs, and its results on the PVC or on S3."""

import shutil
import time
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from grpo_recipes.backends.job import JobState, Record
from grpo_recipes.backends.kubeflow.cluster import Cluster, Refusal, call, call_unless
from grpo_recipes.backends.remote.aws import aws_errors
from grpo_recipes.core.errors import InputError
from grpo_recipes.store import s3
from grpo_recipes.store.folder import RunFolder

if TYPE_CHECKING:
    from kubernetes.client import V1Pod

# A log is asked for by its age, so each reading begins a little before the last one did.
_OVERLAP_SECONDS = 60


class TrainJob:
    def __init__(self, record: Record) -> None:
        self._record, self._name = record, record["name"]
        self._cluster = Cluster(record["context"], record["namespace"])
        # By pod: when its log was last read, and the lines of that reading, with their time stamps.
        self._read: dict[str, tuple[float, set[str]]] = {}

    def state(self) -> JobState:
        job = call_unless(404, self._cluster.custom.get_namespaced_custom_object, *self._cluster.train_jobs, self._name)
        pods = self._pods()
        listed = (job or {}).get("status", {}).get("conditions", [])
        conditions = {entry["type"]: entry for entry in listed if entry["status"] == "True"}
        if "Complete" in conditions:
            return JobState("completed")
        if "Failed" in conditions:
            return JobState("failed", "; ".join([conditions["Failed"]["message"], *_troubles(pods)]))
        suspended = bool(job and job["spec"].get("suspend"))
        if job and (not suspended or self._record["queue"]):
            waiting = f"waiting in the queue {self._record['queue']}" if suspended else "waiting for the workers"
            return JobState("active", next(_troubles(pods), waiting))
        if any(pod.status.phase == "Running" for pod in pods):
            return JobState("active", "stopping")
        return JobState("stopped", "suspended") if job else JobState("missing", f"the TrainJob {self._name} is gone")

    def new_lines(self) -> Iterator[str]:
        lines, read, now = [], dict(self._read), time.time()
        for pod in self._pods():
            then, seen = read.get(pod.metadata.name, (0.0, set()))
            if log := self._log(pod, max(int(now - then), 0) + _OVERLAP_SECONDS if seen else None):
                lines += [line.partition(" ") for line in log if line not in seen]
                read[pod.metadata.name] = now, set(log)
        # Only now, or a failure half-way would lose the lines before it.
        self._read = read
        return (text for _, _, text in sorted(lines, key=lambda line: line[0]))

    def stop(self) -> None:
        custom, job = self._cluster.custom, (*self._cluster.train_jobs, self._name)
        if self._record["queue"]:
            call(custom.delete_namespaced_custom_object, *job)  # Kueue would resume a suspended job.
        else:
            call(custom.patch_namespaced_custom_object, *job, {"spec": {"suspend": True}})

    def download_results(self, folder: Path) -> None:
        if remote := self._on_pvc():
            for file in (*remote.results, remote.state):
                if file.exists():
                    shutil.copyfile(file, folder / file.name)
        elif self._record["storage"]:
            self._download("output", folder)

    def download_model(self, folder: Path) -> None:
        if remote := self._on_pvc():
            for file in remote.model.glob("*"):
                shutil.copyfile(file, folder / file.name)
        elif self._record["storage"]:
            self._download("model", folder)
        else:
            raise InputError(
                f"The weights are in {self._record['folder']}/model on the PVC {self._record['claim']}, which is not "
                "mounted here. Copy them with `kubectl cp` from a pod that mounts it, or use `fetch weights=false`. "
                "With backend.storage, a run sends its weights to S3."
            )

    def _on_pvc(self) -> RunFolder | None:
        if not self._record["mount"]:
            return None
        remote = RunFolder(Path(self._record["mount"], self._record["folder"]))
        # The PVC may hold another attempt at the same run.
        return (
            remote if remote.state.exists() and remote.read_state()["job"]["token"] == self._record["token"] else None
        )

    def _download(self, name: str, folder: Path) -> None:
        with aws_errors():
            s3.download(s3.connect(self._record["storage_endpoint"]), f"{self._record['storage']}/{name}", folder)

    def _pods(self) -> list["V1Pod"]:
        selector = f"jobset.sigs.k8s.io/jobset-name={self._name}"
        return call(self._cluster.core.list_namespaced_pod, self._cluster.namespace, label_selector=selector).items

    def _log(self, pod: "V1Pod", since_seconds: int | None) -> list[str]:
        def read(**options: object) -> bytes:
            """The client would refuse a log that is not all UTF-8."""
            where = pod.metadata.name, self._cluster.namespace
            return self._cluster.core.read_namespaced_pod_log(*where, _preload_content=False, **options).data

        try:
            log = call(read, container="node", timestamps=True, since_seconds=since_seconds)
        except Refusal as refusal:
            if refusal.status in (400, 404):  # The container has not started, or the pod is gone.
                return []
            raise
        # A line without its end is still being written.
        return log.decode(errors="replace").split("\n")[:-1]


def _troubles(pods: list["V1Pod"]) -> Iterator[str]:
    for pod in pods:
        found = [entry for entry in pod.status.conditions or () if entry.reason == "Unschedulable"]
        found += [entry.state.waiting or entry.state.terminated for entry in pod.status.container_statuses or ()]
        for entry in filter(None, (*found, pod.status)):
            if entry.reason not in (None, "Completed", "ContainerCreating", "Error"):
                more = "Raise backend.memory" if entry.reason == "OOMKilled" else entry.message or ""
                yield f"pod {pod.metadata.name}: {entry.reason}. {more}".strip(" .")
