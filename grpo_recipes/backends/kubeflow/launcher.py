"""Runs the workers as a TrainJob of Kubeflow Trainer."""

import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any, Literal

import yaml
from pydantic import Field

from grpo_recipes.backends.kubeflow import delivery, manifest
from grpo_recipes.backends.kubeflow.cluster import Cluster, Refusal
from grpo_recipes.backends.kubeflow.job import TrainJob
from grpo_recipes.backends.kubeflow.preflight import check_cluster
from grpo_recipes.backends.remote.launcher import Record, Remote, Submission, run_slug
from grpo_recipes.core.errors import InputError, missing_extra, refuse
from grpo_recipes.core.hardware import Hardware
from grpo_recipes.run.run import Run

Name = Annotated[str, Field(pattern=r"^[a-z0-9]([a-z0-9.-]{0,251}[a-z0-9])?$")]
_SET_BY_CONTROLLER = ("PET_NNODES", "PET_NPROC_PER_NODE", "PET_NODE_RANK", "PET_MASTER_ADDR", "PET_MASTER_PORT")


@dataclass(kw_only=True)
class Kubeflow(Remote):
    context: str | None
    namespace: Name | None
    runtime: Name
    runtime_kind: Literal["ClusterTrainingRuntime", "TrainingRuntime"]
    patch_form: Literal["auto", "runtimePatches", "podTemplateOverrides"]
    image: str | None
    pull_secrets: list[Name]
    gpus: Annotated[int, Field(ge=0)]
    gpu_resource: str
    cpus: Annotated[str, Field(pattern=r"^\d+(\.\d+)?m?$")]
    memory: Annotated[str, Field(pattern=r"^\d+(\.\d+)?[MGT]i?$")]
    node_selector: dict[str, str]
    tolerations: list[dict[str, Any]]
    queue: Name | None
    service_account: Name | None
    grace_seconds: Annotated[int, Field(ge=0)]
    claim: Name
    mount: str | None
    storage: Annotated[str, Field(pattern=r"^s3://[^/]+")] | None
    storage_endpoint: Annotated[str, Field(pattern=r"^https?://")] | None
    _cluster: Cluster = field(init=False, repr=False)
    _form: str = field(init=False, repr=False)

    def hardware(self, run: Run) -> Hardware:
        refuse([*self.setting_problems(), *self._own_problems(run)])
        return Hardware(run.backend.processes or self.gpus or 1, run.backend.nodes, "GPU" if self.gpus else None)

    def describe(self, run: Run) -> str:
        name, form = f"{run_slug(run)}-<id>", self._forms()[0]
        place = manifest.Placement(
            name, self.namespace or "<namespace>", delivery.inputs_path(self, name, "<id>"), form
        )
        objects = [manifest.train_job(self, self.hardware(run), place, self.job_environment(reveal=False))]
        if not self.mount:
            objects.append(manifest.config_map(place, b""))
            objects[1]["binaryData"] = dict.fromkeys(objects[1]["binaryData"], "<package, config and data>")
        return yaml.safe_dump_all(objects, sort_keys=False, width=200)

    def preflight(self, run: Run, disk_bytes: float) -> None:
        self.check_plain_secrets()
        refuse(missing_extra("boto3", "kubeflow", "backend.storage") if self.storage else [])
        if self.mount and not Path(self.mount).expanduser().is_dir():
            raise InputError(f"backend.mount={self.mount}: no such folder. Name the folder where the claim is mounted.")
        self._cluster = Cluster(self.context, self.namespace)
        check_cluster(self._cluster, self, run.backend.nodes, 0 if "disk" in run.check.ignore else disk_bytes)
        # Reading the CRD needs a cluster-wide permission. A trial needs none, and also asks the webhooks.
        for form in self._forms():
            self._form = form
            place = manifest.Placement(f"{run_slug(run)}-trial", self._cluster.namespace, manifest.UNPACKED, self._form)
            trial = manifest.train_job(self, self.hardware(run), place, self.job_environment(reveal=False))
            try:
                self._cluster.create("trainjobs", trial, dryRun="All")
                return
            except Refusal as refusal:
                if f'unknown field "spec.{self._form}"' not in refusal.said:
                    raise
        raise InputError(
            f"The cluster's TrainJob has no {' or '.join(self._forms())}. "
            "Set backend.patch_form=auto, and have Kubeflow Trainer 2.1 or later installed."
        )

    def submit(self, submission: Submission) -> None:
        run, cluster, name = submission.run, self._cluster, f"{run_slug(submission.run)}-{submission.token}"
        inputs = delivery.inputs_path(self, submission.remote_folder, submission.token)
        place = manifest.Placement(name, cluster.namespace, inputs, self._form)
        job = manifest.train_job(self, self.hardware(run), place, self.job_environment(reveal=True))
        # The ConfigMap comes first: a job without it would hold its GPUs and wait.
        if archive := delivery.deliver(self, submission):
            cluster.create("configmaps", manifest.config_map(place, archive))
        submission.record(self._record(submission, name))
        try:
            created = cluster.create("trainjobs", job)
        except Refusal:
            with suppress(Refusal):
                cluster.request("DELETE", cluster.path("configmaps", name))
            raise
        if archive:
            owner = {key: job[key] for key in ("apiVersion", "kind")} | {
                "name": name,
                "uid": created["metadata"]["uid"],
            }
            # The job runs either way. Without its owner, the ConfigMap only outlives it.
            with suppress(Refusal):
                cluster.request("PATCH", cluster.path("configmaps", name), {"metadata": {"ownerReferences": [owner]}})

    def job(self, record: Record) -> TrainJob:
        return TrainJob(record)

    def _record(self, submission: Submission, name: str) -> Record:
        folder, namespace = f"{delivery.claim_folder(submission.remote_folder)}/run", self._cluster.namespace
        return {
            "service": "kubeflow",
            "name": name,
            "context": self._cluster.context,
            "namespace": namespace,
            "queue": self.queue,
            "claim": self.claim,
            "folder": folder,
            "mount": self.mount and str(Path(self.mount).expanduser().absolute()),
            "storage": delivery.storage_uri(self, submission),
            "storage_endpoint": self.storage_endpoint,
            "where": f"the TrainJob {name} in the namespace {namespace}\n  {folder} on the claim {self.claim}",
        }

    def _forms(self) -> tuple[str, ...]:
        return manifest.FORMS if self.patch_form == "auto" else (self.patch_form,)

    def _own_problems(self, run: Run) -> Iterator[str]:
        for name in {*self.env, *self.secrets, *self.plain_secrets}.intersection(_SET_BY_CONTROLLER):
            yield f"backend.env.{name}: Kubeflow sets it. Use backend.nodes and backend.processes."
        if self.gpus and (run.backend.processes or 0) > self.gpus:
            yield f"backend.processes={run.backend.processes}: a pod has {self.gpus} GPUs. Raise backend.gpus."
        for variable, secret in self.secrets.items():
            if not re.fullmatch(r"[a-z0-9][a-z0-9.-]*(/[\w.-]+)?", secret):
                yield f"backend.secrets.{variable}: write the name of a Kubernetes Secret, or NAME/KEY."
        if self.storage_endpoint and not self.storage:
            yield "backend.storage_endpoint needs backend.storage=s3://BUCKET/PREFIX."
