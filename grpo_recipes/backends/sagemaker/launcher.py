"""Runs the workers as a SageMaker training job."""

import json
import logging
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout, suppress
from dataclasses import dataclass, field, replace
from io import StringIO
from pathlib import Path
from typing import Annotated

from pydantic import Field

from grpo_recipes.backends.remote.aws import aws_errors, require_sdk
from grpo_recipes.backends.remote.launcher import Record, Remote, Submission, run_slug
from grpo_recipes.backends.remote.payload import write_payload
from grpo_recipes.backends.sagemaker.account import Account, offline_account, open_account
from grpo_recipes.backends.sagemaker.instances import instance_hardware
from grpo_recipes.backends.sagemaker.job import TrainingJob
from grpo_recipes.backends.sagemaker.request import Request, create_job
from grpo_recipes.core.errors import InputError, ServiceError, refuse
from grpo_recipes.core.hardware import Hardware
from grpo_recipes.run.run import Run
from grpo_recipes.worker.on_sagemaker import INPUTS

_STAND_IN_REGION = "ap-south-2"


class _Captured(Exception):
    pass


@dataclass(kw_only=True)
class SageMaker(Remote):
    instance_type: str
    region: str | None
    role: str | None
    bucket: Annotated[str, Field(pattern=r"^[a-z0-9][a-z0-9.-]{1,61}[a-z0-9]$")] | None
    prefix: Annotated[str, Field(pattern=r"^[\w-][\w./-]{0,199}$")]
    image: str | None
    volume_gb: Annotated[int, Field(ge=1, le=16384)]
    max_hours: Annotated[float, Field(ge=0.01, le=28 * 24)]
    spot: bool
    spot_wait_hours: Annotated[float, Field(ge=0)]
    subnets: Annotated[list[str], Field(max_length=16)]
    security_groups: Annotated[list[str], Field(max_length=5)]
    tags: Annotated[dict[str, str], Field(max_length=50)]
    _account: Account = field(init=False, repr=False)

    def hardware(self, run: Run) -> Hardware:
        refuse([*self.setting_problems(), *self._limit_problems(run)])
        hardware = instance_hardware(self.instance_type, run.backend.processes, run.backend.nodes)
        return replace(hardware, disk_gb=self.volume_gb)

    def describe(self, run: Run) -> str:
        require_sdk()
        import boto3

        requests: list[Request] = []

        def capture(request: Request) -> None:
            requests.append(request)
            raise _Captured

        with _quiet_sdk(), aws_errors(), tempfile.TemporaryDirectory() as scratch, suppress(_Captured):
            region, hardware = self.region or boto3.Session().region_name, self.hardware(run)
            has_weights = Path(run.model.id).expanduser().is_dir()
            for name in ("code/job.py", "code/requirements.txt", "train/run.json", *["model/weights"] * has_weights):
                Path(scratch, name).parent.mkdir(exist_ok=True)
                Path(scratch, name).touch()
            create_job(
                self,
                offline_account(self, bool(hardware.gpu), region or _STAND_IN_REGION, bool(run.vllm_mode)),
                hardware,
                Path(scratch),
                name=f"{run_slug(run)}-<id>",
                token="<id>",
                remote_folder=f"{run_slug(run)}-<id>",
                environment=self.job_environment(reveal=False),
                before_sending=capture,
            )
        text = json.dumps(requests[0], indent=2)
        if region:
            return text
        # Each region has its own registry of AWS's images.
        registry = requests[0]["AlgorithmSpecification"]["TrainingImage"].partition(".")[0]
        return (text if self.image else text.replace(registry, "<registry>")).replace(_STAND_IN_REGION, "<region>")

    def preflight(self, run: Run, disk_bytes: float) -> None:
        self.check_plain_secrets()
        with _quiet_sdk():
            self._account = open_account(self, on_gpu=bool(self.hardware(run).gpu), for_vllm=bool(run.vllm_mode))

    def submit(self, submission: Submission) -> None:
        run, region = submission.run, self._account.region
        job = {"service": "sagemaker", "region": region, "secrets": self.secrets}
        payload = write_payload(self, submission, INPUTS, job, ["boto3"] if self.secrets else [])
        records: list[Record] = []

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
                create_job(
                    self,
                    self._account,
                    self.hardware(run),
                    payload,
                    name=f"{run_slug(run)}-{submission.token}",
                    token=submission.token,
                    remote_folder=submission.remote_folder,
                    environment=self.job_environment(reveal=True),
                    before_sending=record,
                )
        except (InputError, ServiceError) as error:
            # A retry after a lost reply is refused because of the job that the first try created.
            if not records or not self._exists(records[0], error):
                raise

    def job(self, record: Record) -> TrainingJob:
        return TrainingJob(record)

    def _exists(self, record: Record, error: Exception) -> bool:
        try:
            return self.job(record).state().stage != "missing"
        except InputError:
            raise ServiceError(f"{error} Whether the job exists is unknown. Repeat the command to find out.") from None

    def _limit_problems(self, run: Run) -> Iterator[str]:
        environment = self.job_environment(reveal=False)
        if len(environment) > 100:
            yield f"backend.env: SageMaker takes 100 variables, and the job has {len(environment)}. Remove some."
        for name, value in environment.items():
            if max(len(name), len(value)) > 512:
                yield f"backend.env.{name[:40]}: SageMaker takes 512 characters. Send a file with backend.files."
        for name, value in self.tags.items():
            if len(name) > 128 or len(value) > 256 or name.lower().startswith("aws:"):
                yield f"backend.tags.{name[:40]}: AWS takes 128 characters, not `aws:`, for a key and 256 for a value."
        if bool(self.subnets) != bool(self.security_groups):
            yield "backend.subnets and backend.security_groups go together. Set both, or neither."
        if self.spot and run.trainer.get("save_strategy") == "no":
            yield "backend.spot=true with trainer.save_strategy=no starts again at each interruption. Save steps."
        if run.trainer.get("save_total_limit") == 1:
            yield "trainer.save_total_limit=1 deletes a checkpoint before the next has reached S3. Set it to 2 or more."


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
