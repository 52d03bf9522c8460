"""A TrainJob: its state, its pods' logs, and its results on the PVC or on S3."""

from collections.abc import Iterator
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING

from grpo_recipes.backends.job import Job, JobRecord, JobState
from grpo_recipes.backends.kubeflow.cluster import Cluster, call, call_unless
from grpo_recipes.backends.kubeflow.delivery import pods_folder
from grpo_recipes.backends.kubeflow.manifest import QUEUE_LABEL, Manifest
from grpo_recipes.backends.kubeflow.pod_logs import PodLogs
from grpo_recipes.backends.remote import bucket, shared_disk
from grpo_recipes.core.errors import InputError
from grpo_recipes.store.folder import RunFolder

if TYPE_CHECKING:
    from kubernetes.client import V1Pod


class TrainJob(Job):
    def __init__(self, record: JobRecord) -> None:
        self._record, self._name = record, record["name"]
        self._cluster = Cluster(record["context"], record["namespace"])
        self._kept_logs = pods_folder(record["folder"], record["token"])
        self._logs = PodLogs(self._cluster, Path(record["mount"], self._kept_logs) if record["mount"] else None)

    def state(self) -> JobState:
        job, pods = self._job(), self._pods()
        listed = (job or {}).get("status", {}).get("conditions", [])
        conditions = {entry["type"]: entry for entry in listed if entry["status"] == "True"}
        log = f"the log is in {self._kept_logs} on the PVC {self._record['claim']}"
        if "Complete" in conditions:
            return JobState("completed", log)
        if "Failed" in conditions:
            return JobState("failed", "; ".join([*_troubles(pods), conditions["Failed"]["message"], log]))
        is_running = any(map(_is_running, pods))
        if job and not job["spec"].get("suspend"):
            trouble = next(_troubles(pods), None) or (None if is_running else self._last_warning())
            return JobState("active", trouble or "waiting for the workers")
        queue = _queue(job)
        if queue:
            return JobState("active", f"waiting in the queue {queue}")
        if is_running:
            return JobState("active", "stopping")
        return JobState("stopped", "suspended") if job else JobState("missing", f"the TrainJob {self._name} is gone")

    def new_lines(self) -> Iterator[str]:
        return self._logs.new_lines(self._pods())

    def stop(self) -> None:
        custom = self._cluster.custom
        job = (*self._cluster.train_jobs, self._name)
        if _queue(self._job()):
            call_unless(404, custom.delete_namespaced_custom_object, *job)  # Kueue would resume a suspended job.
        else:
            call_unless(404, custom.patch_namespaced_custom_object, *job, {"spec": {"suspend": True}})

    def download_results(self, folder: Path) -> None:
        remote = self._on_pvc()
        if remote:
            remote.copy_results(folder)
        elif self._record["storage"]:
            self._download("output", folder)

    def download_model(self, folder: Path) -> None:
        remote = self._on_pvc()
        if remote:
            shared_disk.copy_model(remote, folder)
        elif self._record["storage"]:
            self._download("model", folder)
        else:
            raise InputError(
                f"The weights are in {self._record['folder']}/model on the PVC {self._record['claim']}, which is not "
                "mounted here. Copy them with `kubectl cp` from a pod that mounts it, or use `fetch weights=false`. "
                "With backend.storage, a run sends its weights to S3."
            )

    def download_stage(self, stage: str, folder: Path) -> None:
        remote = self._on_pvc()
        if not remote:
            raise InputError(
                f"The weights are in {self._record['folder']}/checkpoints/{stage}/result on the PVC "
                f"{self._record['claim']}, which is not mounted here. Copy them to checkpoints/{stage}/result in the "
                "run's folder, with `kubectl cp` from a pod that mounts it."
            )
        shared_disk.copy_model(remote, folder, stage)

    def _on_pvc(self) -> RunFolder | None:
        mount = self._record["mount"]
        return shared_disk.folder_of(self._record, Path(mount, self._record["folder"])) if mount else None

    def _download(self, name: str, folder: Path) -> None:
        bucket.download(f"{self._record['storage']}/{name}", self._record["storage_endpoint"], folder)

    def _pods(self) -> list["V1Pod"]:
        selector = f"jobset.sigs.k8s.io/jobset-name={self._name}"
        return call(self._cluster.core.list_namespaced_pod, self._cluster.namespace, label_selector=selector).items

    def _job(self) -> Manifest | None:
        get = self._cluster.custom.get_namespaced_custom_object
        return call_unless(404, get, *self._cluster.train_jobs, self._name)

    def _last_warning(self) -> str | None:
        """Only an event says why a pod cannot be created, or a volume cannot be mounted."""
        core = self._cluster.core
        selector = "type=Warning,reason!=FailedScheduling"
        listed = call_unless(403, core.list_namespaced_event, self._cluster.namespace, field_selector=selector)
        events = listed.items if listed else ()
        ours = [event for event in events if (event.involved_object.name or "").startswith(self._name)]
        last = max(ours, key=lambda event: event.metadata.creation_timestamp, default=None)
        return f"{last.reason}: {last.message}" if last else None


def _queue(job: Manifest | None) -> str | None:
    """Kueue adds the label by itself where the namespace has a default queue."""
    return job["metadata"].get("labels", {}).get(QUEUE_LABEL) if job else None


def _is_running(pod: "V1Pod") -> bool:
    """A pod on a lost node stays in this phase, also when its time to end has passed."""
    deadline = pod.metadata.deletion_timestamp
    return pod.status.phase == "Running" and not (deadline and deadline < datetime.now(UTC))


def _troubles(pods: list["V1Pod"]) -> Iterator[str]:
    for pod in pods:
        found = [entry for entry in pod.status.conditions or () if entry.reason == "Unschedulable"]
        found += [entry.state.waiting or entry.state.terminated for entry in pod.status.container_statuses or ()]
        for entry in filter(None, (*found, pod.status)):
            if entry.reason not in (None, "Completed", "ContainerCreating", "Error"):
                more = "Raise backend.memory" if entry.reason == "OOMKilled" else entry.message or ""
                yield f"pod {pod.metadata.name}: {entry.reason}. {more}".strip(" .")
