"""A training job: its state, its CloudWatch log and its archives on S3."""

import tempfile
from collections.abc import Iterator
from pathlib import Path

from grpo_recipes.backends.job import JobRecord, JobState
from grpo_recipes.backends.remote.archives import unpack
from grpo_recipes.backends.remote.aws import aws_errors, client, error_code, open_session
from grpo_recipes.core.errors import InputError
from grpo_recipes.store.s3 import download, split_uri

LOG_GROUP = "/aws/sagemaker/TrainingJobs"


class TrainingJob:
    def __init__(self, record: JobRecord) -> None:
        self._name, self._output = record["name"], record["output"]
        self._account = record["account"]
        session = open_session(record["region"])
        with aws_errors():
            self._jobs, self._logs, self._s3 = (client(session, name) for name in ("sagemaker", "logs", "s3"))
            self._identity = client(session, "sts")
        self._positions: dict[str, str] = {}

    def state(self) -> JobState:
        with aws_errors():
            try:
                job = self._jobs.describe_training_job(TrainingJobName=self._name)
            except self._jobs.exceptions.ClientError as error:
                # SageMaker has no code of its own for this.
                if error_code(error) not in ("ValidationException", "ResourceNotFound"):
                    raise
                account = self._identity.get_caller_identity()["Account"]
                if account != self._account:
                    raise InputError(
                        f"The job is in the AWS account {self._account}, and you are in {account}. Set AWS_PROFILE."
                    ) from None
                return JobState("missing", f"SageMaker has no job {self._name}")
        status, secondary = job["TrainingJobStatus"], job.get("SecondaryStatus", "")
        if status == "Completed":
            return JobState("completed")
        if status == "Failed":
            return JobState("failed", " ".join(job.get("FailureReason", "SageMaker gives no reason").split()))
        if status == "Stopped":
            limits = {"MaxRuntimeExceeded": "backend.max_hours", "MaxWaitTimeExceeded": "backend.spot_wait_hours"}
            return JobState("stopped", f"{limits[secondary]} ran out" if secondary in limits else "stopped on request")
        message = (job.get("SecondaryStatusTransitions") or [{}])[-1].get("StatusMessage")
        return JobState("active", (message or secondary).rstrip("."))

    def new_lines(self) -> Iterator[str]:
        events = []
        positions = dict(self._positions)
        with aws_errors():
            for stream in self._streams():
                while True:
                    position = {"nextToken": positions[stream]} if stream in positions else {}
                    page = self._logs.get_log_events(
                        logGroupName=LOG_GROUP, logStreamName=stream, startFromHead=True, **position
                    )
                    events += page["events"]
                    # A page may be empty before the end. Only a token that repeats marks the end.
                    if page["nextForwardToken"] == positions.get(stream):
                        break
                    positions[stream] = page["nextForwardToken"]
        # Only now, or a failure half-way would lose the pages before it.
        self._positions = positions
        for event in sorted(events, key=lambda event: event["timestamp"]):
            yield from event["message"].rstrip("\n").split("\n")

    def stop(self) -> None:
        with aws_errors():
            try:
                self._jobs.stop_training_job(TrainingJobName=self._name)
            except self._jobs.exceptions.ClientError as error:
                if error_code(error) != "ValidationException":  # It is stopping, or has ended, already.
                    raise

    def download_results(self, folder: Path) -> None:
        self._download("output.tar.gz", folder)

    def download_model(self, folder: Path) -> None:
        self._download("model.tar.gz", folder)

    def download_stage(self, stage: str, folder: Path) -> None:
        home = self._output.removesuffix(f"/{self._name}/output")
        with aws_errors():
            download(self._s3, f"{home}/checkpoints/{stage}/result", folder)

    def _streams(self) -> list[str]:
        """One for each node and each restart."""
        pages = self._logs.get_paginator("describe_log_streams")
        try:
            found = pages.paginate(logGroupName=LOG_GROUP, logStreamNamePrefix=f"{self._name}/")
            return [stream["logStreamName"] for page in found for stream in page["logStreams"]]
        except self._logs.exceptions.ResourceNotFoundException:
            return []

    def _download(self, name: str, folder: Path) -> None:
        bucket, prefix = split_uri(self._output)
        # Beside the target, since the system's temporary folder may be too small for weights.
        with aws_errors(), tempfile.TemporaryDirectory(prefix=".", dir=folder.parent) as scratch:
            try:
                self._s3.download_file(bucket, f"{prefix}/{name}", f"{scratch}/{name}")
            except self._s3.exceptions.ClientError as error:
                if error_code(error) in ("404", "NoSuchKey"):
                    return
                raise
            unpack(Path(scratch, name), folder)
