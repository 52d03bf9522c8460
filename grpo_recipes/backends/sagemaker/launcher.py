"""Runs the workers as a SageMaker training job."""

import json
import logging
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout, suppress
from dataclasses import dataclass, field
from io import StringIO
from pathlib import Path

from grpo_recipes.backends.job import JobRecord
from grpo_recipes.backends.remote.aws import aws_errors, require_sdk
from grpo_recipes.backends.remote.submission import Submission, run_slug
from grpo_recipes.backends.sagemaker.account import Account, offline_account, open_account
from grpo_recipes.backends.sagemaker.container import RUN_FOLDER
from grpo_recipes.backends.sagemaker.job import TrainingJob
from grpo_recipes.backends.sagemaker.request import Request, create_job
from grpo_recipes.backends.sagemaker.settings import SageMakerSettings
from grpo_recipes.core.errors import InputError, ServiceError
from grpo_recipes.run.run import Run

_NODE = "grpo_recipes.backends.sagemaker.container.Container"
_STAND_IN_REGION = "ap-south-2"


class _Captured(Exception):
    pass


@dataclass(kw_only=True)
class SageMaker(SageMakerSettings):
    _account: Account = field(init=False, repr=False)

    def describe(self, run: Run) -> str:
        require_sdk()
        import boto3

        requests: list[Request] = []

        def capture(request: Request) -> None:
            requests.append(request)
            raise _Captured

        with _quiet_sdk(), aws_errors(), tempfile.TemporaryDirectory() as scratch, suppress(_Captured):
            region = self.region or boto3.Session().region_name
            hardware = self.hardware(run)
            placeholders = ["code/job.py", "code/requirements.txt", "train/run.json"]
            teacher = run.teacher.model if run.method.distills else None
            if any(Path(name).expanduser().is_dir() for name in (run.model.id, teacher) if name):
                placeholders.append("model/weights")
            for name in placeholders:
                Path(scratch, name).parent.mkdir(exist_ok=True)
                Path(scratch, name).touch()
            account = offline_account(self, bool(hardware.gpu), region or _STAND_IN_REGION)
            environment = self.job_environment(reveal=False)
            name = f"{run_slug(run)}-<id>"
            submission = Submission(run, hardware, environment, "<id>", name, Path(scratch))
            create_job(self, account, submission, Path(scratch), before_sending=capture)
        text = json.dumps(requests[0], indent=2)
        if region:
            return text
        # Each region has its own registry of AWS's images.
        registry = requests[0]["AlgorithmSpecification"]["TrainingImage"].partition(".")[0]
        return (text if self.image else text.replace(registry, "<registry>")).replace(_STAND_IN_REGION, "<region>")

    def preflight(self, run: Run, disk_bytes: float) -> None:
        super().preflight(run, disk_bytes)
        with _quiet_sdk():
            self._account = open_account(self, bool(self.hardware(run).gpu))

    def submit(self, submission: Submission) -> None:
        region = self._account.region
        options = {"run_folder": RUN_FOLDER, "region": region, "secrets": self.secrets}
        payload = submission.payload(_NODE, options, ["boto3"] if self.secrets else [])
        records: list[JobRecord] = []

        def record(request: Request) -> None:
            name = request["TrainingJobName"]
            console = f"https://{region}.console.aws.amazon.com/sagemaker/home?region={region}#/jobs/{name}"
            output = f"{request['OutputDataConfig']['S3OutputPath']}/{name}/output"
            where = f"the SageMaker job {name}\n  {console}\n  {output}"
            place = {"account": self._account.number, "region": region, "output": output}
            records.append({"service": "sagemaker", "name": name, **place, "where": where})
            submission.record(records[0])

        try:
            with _quiet_sdk(), aws_errors():
                create_job(self, self._account, submission, payload, before_sending=record)
        except (InputError, ServiceError) as error:
            # A retry after a lost reply is refused because of the job that the first try created.
            if not records or not self._exists(records[0], error):
                raise

    def job(self, record: JobRecord) -> TrainingJob:
        return TrainingJob(record)

    def _exists(self, record: JobRecord, error: Exception) -> bool:
        try:
            return self.job(record).state().stage != "missing"
        except InputError:
            raise ServiceError(f"{error} Whether the job exists is unknown. Repeat the command to find out.") from None


@contextmanager
def _quiet_sdk() -> Iterator[None]:
    """The SDK prints as it is imported and logs each step. Its errors reach us as exceptions."""
    root = logging.getLogger()
    disabled, level, handlers = root.manager.disable, root.level, list(root.handlers)
    logging.disable(logging.CRITICAL)
    try:
        with redirect_stdout(StringIO()):
            yield
    finally:
        logging.disable(disabled)
        root.level, root.handlers = level, handlers
