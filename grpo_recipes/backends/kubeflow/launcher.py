"""Runs the workers as a TrainJob of Kubeflow Trainer."""

import re
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

import yaml

from grpo_recipes.backends.job import JobRecord
from grpo_recipes.backends.kubeflow import delivery, manifest, runtime
from grpo_recipes.backends.kubeflow.cluster import PAUSES, TRAINER_API, Cluster, Refusal, call, call_unless
from grpo_recipes.backends.kubeflow.job import TrainJob
from grpo_recipes.backends.kubeflow.preflight import check_cluster
from grpo_recipes.backends.kubeflow.settings import KubeflowSettings
from grpo_recipes.backends.remote.submission import Submission, run_slug
from grpo_recipes.core.errors import InputError, missing_extra, refuse
from grpo_recipes.run.run import Run
from grpo_recipes.system.retries import retry

_OTHER_RELEASE = re.compile(r'unknown field "spec\.(runtimePatches|podTemplateOverrides|\S+GracePeriodSeconds)"')


@dataclass(kw_only=True)
class Kubeflow(KubeflowSettings):
    _cluster: Cluster = field(init=False, repr=False)
    _release: str = field(init=False, repr=False)
    _runtime: manifest.Manifest | None = field(init=False, repr=False)

    def describe(self, run: Run) -> str:
        name = f"{run_slug(run)}-<id>"
        inputs = delivery.inputs_path(self, name, "<id>")
        place = manifest.Placement(name, self.namespace or "<namespace>", inputs, self._releases()[0], "<id>")
        objects = [manifest.train_job(self, self.hardware(run), place, self.job_environment(reveal=False))]
        if not self.mount:
            objects.append(manifest.config_map(place, "<package, config and data>"))
        return yaml.safe_dump_all(objects, sort_keys=False, width=200)

    def preflight(self, run: Run, disk_bytes: float) -> None:
        super().preflight(run, disk_bytes)
        if self.storage:
            refuse(missing_extra("boto3", "kubeflow", "backend.storage"))
        if self.mount and not Path(self.mount).expanduser().is_dir():
            raise InputError(f"backend.mount={self.mount}: no such folder. Name the folder where the PVC is mounted.")
        self._cluster = Cluster(self.context, self.namespace)
        check_cluster(self._cluster, self, run, 0 if "disk" in run.check.ignore else disk_bytes)
        # Reading the CRD needs a cluster-wide permission. A trial needs none, and also asks the webhooks.
        for release in self._releases():
            self._release = release
            name = f"{run_slug(run)}-trial"
            place = manifest.Placement(name, self._cluster.namespace, manifest.UNPACKED, release, "trial")
            trial = manifest.train_job(self, self.hardware(run), place, self.job_environment(reveal=False))
            try:
                self._create(trial, dry_run="All")
                self._runtime = runtime.plan_copy(self._cluster, self, name)
                return
            except Refusal as refusal:
                if not _OTHER_RELEASE.search(refusal.said):
                    raise
        raise InputError(
            f"The cluster's TrainJob has no {manifest.FORMS[self._release]}. "
            "Set backend.patch_form=auto, and have Kubeflow Trainer 2.1 or later installed."
        )

    def submit(self, submission: Submission) -> None:
        core, custom = self._cluster.core, self._cluster.custom
        namespace, name = self._cluster.namespace, submission.name
        inputs = delivery.inputs_path(self, submission.remote_folder, submission.token)
        place = manifest.Placement(name, namespace, inputs, self._release, submission.token)
        # The ConfigMap comes first: a job without it would hold its GPUs and wait.
        archive = delivery.deliver(self, submission)
        if archive:
            call_unless(409, core.create_namespaced_config_map, namespace, manifest.config_map(place, archive))
        job = manifest.train_job(self, submission.hardware, place, submission.environment)
        own_runtime = (*TRAINER_API, namespace, runtime.PLURAL, name)
        try:
            if self._runtime:
                runtime.create(self._cluster, self._runtime, name)
                job["spec"]["runtimeRef"] = {"name": name, "kind": runtime.KIND}
            submission.record(self._record(submission))
            retry(lambda: self._create(job), PAUSES, _runtime_is_unknown)
        except Refusal:
            with suppress(Refusal):
                call(core.delete_namespaced_config_map, name, namespace)
            with suppress(Refusal):
                call(custom.delete_namespaced_custom_object, *own_runtime)
            raise
        # The job runs either way. Without their owner, these objects only outlive it.
        with suppress(Refusal):
            uid = call(custom.get_namespaced_custom_object, *self._cluster.train_jobs, name)["metadata"]["uid"]
            owner = {"apiVersion": job["apiVersion"], "kind": job["kind"], "name": name, "uid": uid}
            owned = {"metadata": {"ownerReferences": [owner]}}
            if archive:
                call(core.patch_namespaced_config_map, name, namespace, owned)
            if self._runtime:
                call(custom.patch_namespaced_custom_object, *own_runtime, owned)

    def job(self, record: JobRecord) -> TrainJob:
        return TrainJob(record)

    def _create(self, job: manifest.Manifest, dry_run: str | None = None) -> None:
        """Our names are unique, so a conflict (409) means that an earlier try arrived and its reply was lost."""
        create = self._cluster.custom.create_namespaced_custom_object
        call_unless(409, create, *self._cluster.train_jobs, job, field_validation="Strict", dry_run=dry_run)

    def _record(self, submission: Submission) -> JobRecord:
        folder = f"{delivery.pvc_folder(submission.remote_folder)}/run"
        namespace = self._cluster.namespace
        return {
            "service": "kubeflow",
            "context": self._cluster.context,
            "namespace": namespace,
            "claim": self.claim,
            "folder": folder,
            "mount": str(Path(self.mount).expanduser().absolute()) if self.mount else None,
            "storage": delivery.storage_uri(self, submission),
            "storage_endpoint": self.storage_endpoint,
            "where": f"the TrainJob {submission.name} in the namespace {namespace}\n  {folder} on the PVC {self.claim}",
        }

    def _releases(self) -> list[str]:
        return [release for release, form in manifest.FORMS.items() if self.patch_form in ("auto", form)]


def _runtime_is_unknown(error: BaseException) -> bool:
    """Trainer's webhook reads runtimes from a cache, which a new one takes a moment to reach."""
    return isinstance(error, Refusal) and "must be created before" in error.said
