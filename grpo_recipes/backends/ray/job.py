"""A job of Ray: its state and log from the Jobs API, and its results from the shared folder or the bucket."""

import functools
import os
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from grpo_recipes.backends.job import Job, JobRecord, JobState
from grpo_recipes.backends.ray import cluster
from grpo_recipes.backends.remote import bucket, shared_disk
from grpo_recipes.core.errors import InputError, ServiceError, first_line
from grpo_recipes.store.folder import RunFolder

# Ray sends a log only whole, so a long one is read less often while its job runs.
_LOG_BYTES_PER_SECOND = 200_000


class RayJob(Job):
    def __init__(self, record: JobRecord) -> None:
        self._record, self._name = record, record["name"]
        self._lines_read = 0
        self._is_in_bucket = record["storage"].startswith("s3://")
        self._place = record["storage"] + record["place"]
        self._next_reading = 0.0

    @functools.cached_property
    def _client(self) -> Any:
        try:
            return cluster.connect(os.environ.get(cluster.MOVED) or self._record["address"])
        except ServiceError as error:
            raise ServiceError(f"{error} If the cluster has a new address, put it in {cluster.MOVED}.") from error

    def state(self) -> JobState:
        try:
            job = self._client.get_job_info(self._name)
        except cluster.Unknown:
            return JobState("missing", f"the cluster does not know the job {self._name}")
        if not job.status.is_terminal():
            return JobState("active", "waiting for Ray to start the job" if job.status == "PENDING" else "")
        self._next_reading = 0.0
        if job.status == "FAILED":
            # If the driver did not end by itself, the workers knew nothing of it.
            said = first_line(Exception(job.message or "")).partition(", last available logs")[0]
            return JobState("failed", f"Ray says: {said}", overrules=job.driver_exit_code != 1)
        return JobState("stopped", "stopped on request") if job.status == "STOPPED" else JobState("completed")

    def new_lines(self) -> Iterator[str]:
        if time.monotonic() < self._next_reading:
            return
        with suppress(cluster.Unknown):
            log = self._client.get_job_logs(self._name)
            self._next_reading = time.monotonic() + len(log) / _LOG_BYTES_PER_SECOND
            lines = log.split("\n")[self._lines_read : -1]
            self._lines_read += len(lines)
            yield from lines

    def stop(self) -> None:
        with suppress(cluster.Unknown):
            self._client.stop_job(self._name)

    def download_results(self, folder: Path) -> None:
        if self._is_in_bucket:
            bucket.download(f"{self._place}/output", self._record["storage_endpoint"], folder)
            return
        remote = self._shared_folder()
        if remote:
            remote.copy_results(folder)
            remote.copy_offline_runs(folder)

    def download_model(self, folder: Path) -> None:
        if self._is_in_bucket:
            bucket.download(f"{self._place}/model", self._record["storage_endpoint"], folder)
            return
        remote = self._shared_folder()
        if not remote:
            raise InputError(
                f"The weights are in {Path(self._place).with_name('run')}/model on the cluster, which this machine "
                "does not see. Copy them from there, or use `fetch weights=false`. With backend.storage=s3://BUCKET, "
                "a run sends its weights to S3."
            )
        shared_disk.copy_model(remote, folder)

    def download_stage(self, stage: str, folder: Path) -> None:
        home = self._place.rpartition("/")[0]
        remote = self._shared_folder()
        if self._is_in_bucket:
            bucket.download(f"{home}/checkpoints/{stage}/result", self._record["storage_endpoint"], folder)
        elif remote:
            shared_disk.copy_model(remote, folder, stage)
        else:
            raise InputError(
                f"The weights are in {home}/run/checkpoints/{stage}/result on the cluster, which this machine does "
                f"not see. Copy them to checkpoints/{stage}/result in the run's folder."
            )

    def _shared_folder(self) -> RunFolder | None:
        """Without a mount, this machine may still see the folder where the nodes do."""
        payload = Path(self._record["mount"] or self._record["storage"], self._record["place"])
        return shared_disk.folder_of(self._record, payload.with_name("run"))
