"""A TrainJob: its state, its pods' logs, and its results on the claim or on S3."""

import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from grpo_recipes.backends.kubeflow.cluster import Cluster, Refusal
from grpo_recipes.backends.remote.aws import aws_errors
from grpo_recipes.backends.remote.job import JobState
from grpo_recipes.core.errors import InputError
from grpo_recipes.store import s3
from grpo_recipes.store.folder import RunFolder

_TO_THE_SECOND = len("2026-01-01T00:00:00")


class TrainJob:
    def __init__(self, record: dict[str, Any]) -> None:
        self._record, self._name = record, record["name"]
        self._cluster = Cluster(record["context"], record["namespace"])
        # By pod. `sinceTime` counts whole seconds, so the lines of the last one come again.
        self._last_second: dict[str, list[str]] = {}

    def state(self) -> JobState:
        job, pods = self._cluster.find("trainjobs", self._name), self._pods()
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
        if any(pod["status"].get("phase") == "Running" for pod in pods):
            return JobState("active", "stopping")
        return JobState("stopped", "suspended") if job else JobState("missing", f"the TrainJob {self._name} is gone")

    def new_lines(self) -> Iterator[str]:
        lines, last_second = [], dict(self._last_second)
        for pod in self._pods():
            name = pod["metadata"]["name"]
            seen = last_second.get(name, [])
            stamped = self._log(name, since=f"{seen[0][:_TO_THE_SECOND]}Z" if seen else None)
            lines += stamped[len(seen) :] if stamped[: len(seen)] == seen else [x for x in stamped if x not in seen]
            if stamped:
                last_second[name] = [line for line in stamped if line.startswith(stamped[-1][:_TO_THE_SECOND])]
        # Only now, or a failure half-way would lose the lines before it.
        self._last_second = last_second
        for line in sorted(lines, key=lambda line: line[:_TO_THE_SECOND]):
            yield line.partition(" ")[2]

    def stop(self) -> None:
        path = self._cluster.path("trainjobs", self._name)
        if self._record["queue"]:
            self._cluster.request("DELETE", path)  # Kueue would resume a suspended job.
        else:
            self._cluster.request("PATCH", path, {"spec": {"suspend": True}})

    def download_results(self, folder: Path) -> None:
        if remote := self._on_claim():
            for file in (*remote.results, remote.state):
                if file.exists():
                    shutil.copyfile(file, folder / file.name)
        elif self._record["storage"]:
            self._download("output", folder)

    def download_model(self, folder: Path) -> None:
        if remote := self._on_claim():
            for file in remote.model.glob("*"):
                shutil.copyfile(file, folder / file.name)
        elif self._record["storage"]:
            self._download("model", folder)
        else:
            raise InputError(
                f"The weights are in {self._record['folder']}/model on the claim {self._record['claim']}, which is not "
                "mounted here. Copy them with `kubectl cp` from a pod that mounts it, or use `fetch weights=false`. "
                "With backend.storage, a run sends its weights to S3."
            )

    def _on_claim(self) -> RunFolder | None:
        if not self._record["mount"]:
            return None
        remote = RunFolder(Path(self._record["mount"], self._record["folder"]))
        # The claim may hold another attempt at the same run.
        return (
            remote if remote.state.exists() and remote.read_state()["job"]["token"] == self._record["token"] else None
        )

    def _download(self, name: str, folder: Path) -> None:
        with aws_errors():
            s3.download(s3.connect(self._record["storage_endpoint"]), f"{self._record['storage']}/{name}", folder)

    def _pods(self) -> list[dict[str, Any]]:
        pods = self._cluster.items("pods", labelSelector=f"jobset.sigs.k8s.io/jobset-name={self._name}")
        return sorted(pods, key=lambda pod: pod["metadata"]["creationTimestamp"])

    def _log(self, pod: str, since: str | None) -> list[str]:
        query = {"container": "node", "timestamps": "true"} | ({"sinceTime": since} if since else {})
        try:
            # A line without its end is still being written.
            return self._cluster.request("GET", f"{self._cluster.path('pods', pod)}/log", **query).split("\n")[:-1]
        except Refusal as refusal:
            if refusal.status in (400, 404):  # The container has not started, or the pod is gone.
                return []
            raise


def _troubles(pods: list[dict[str, Any]]) -> Iterator[str]:
    for pod in pods:
        status = pod["status"]
        found = [entry for entry in status.get("conditions", []) if entry.get("reason") == "Unschedulable"]
        for container in status.get("containerStatuses", []):
            found += [state for key, state in container.get("state", {}).items() if key != "running"]
        for entry in (*found, status):
            if entry.get("reason") not in (None, "Completed", "ContainerCreating", "Error"):
                more = "Raise backend.memory" if entry["reason"] == "OOMKilled" else entry.get("message", "")
                yield f"pod {pod['metadata']['name']}: {entry['reason']}. {more}".strip(" .")
