"""moto, with the parts of SageMaker that it lacks: its limits, its checkpoint sync, and jobs that really run."""

import json
import re
import shutil
import tarfile
import threading
import time
from contextlib import contextmanager, suppress
from functools import cache

import boto3
from botocore.session import Session
from moto.utilities.utils import load_resource

from grpo_recipes.backends.sagemaker.job import LOG_GROUP
from grpo_recipes.store import s3
from tests.support.proxy import Proxy, json_reply
from tests.support.sandbox import Container, hosts_file

REGION, BUCKET, ROLE = "eu-west-1", "team-bucket", "arn:aws:iam::123456789012:role/trainer"
ON_SAGEMAKER = ("backend=sagemaker", f"backend.role={ROLE}", f"backend.bucket={BUCKET}", "backend.poll_seconds=0.05")


def aws_error(code, message="", status=400):
    return json_reply({"__type": code, "message": message}, status)


@cache
def ec2_instance_types():
    """moto ships the reply of EC2's DescribeInstanceTypes."""
    return load_resource("ec2/resources/instance_types.json")


@cache
def request_shape():
    return Session().get_service_model("sagemaker").operation_model("CreateTrainingJob").input_shape


def shape_problems(value, shape):
    """botocore knows AWS's lengths, patterns and choices, and checks few of them."""
    limits = shape.metadata
    if shape.type_name not in ("boolean", "structure"):
        size = value if isinstance(value, int) else len(value)
        if not limits.get("min", 0) <= size <= limits.get("max", size):
            yield f"Value {value!r} of {shape.name} is outside its limits"
    if shape.type_name == "string":
        pattern = limits.get("pattern", "(?s).*").replace(r"\p{L}\p{Z}\p{N}", r"\w ")
        if value not in limits.get("enum", [value]) or not re.fullmatch(pattern, value):
            yield f"Value {value!r} is no valid {shape.name}"
    elif shape.type_name == "list":
        for item in value:
            yield from shape_problems(item, shape.member)
    elif shape.type_name == "map":
        for key, item in value.items():
            yield from (*shape_problems(key, shape.key), *shape_problems(item, shape.value))
    elif shape.type_name == "structure":
        yield from (f"{shape.name} lacks {name}" for name in shape.required_members if name not in value)
        for key, item in value.items():
            yield from shape_problems(item, shape.members[key])


def request_problems(job):
    """The service model, and then the rules that its documentation states in words."""
    yield from shape_problems(job, request_shape())
    resources, limits = job["ResourceConfig"], job["StoppingCondition"]
    instance = ec2_instance_types().get(resources["InstanceType"].removeprefix("ml."), {})
    if disk := instance.get("InstanceStorageInfo", {}).get("TotalSizeInGB"):
        if "VolumeKmsKeyId" in resources:
            yield "VolumeKmsKeyId is not allowed with local instance storage"
        if resources["VolumeSizeInGB"] > disk:
            yield f"Invalid VolumeSizeInGB: the local instance storage has a fixed size of {disk} GB"
    if limits["MaxRuntimeInSeconds"] > 28 * 24 * 3600:
        yield "MaxRuntimeInSeconds is at most 28 days"
    if bool(job.get("EnableManagedSpotTraining")) != ("MaxWaitTimeInSeconds" in limits):
        yield "MaxWaitTimeInSeconds goes with managed spot training"
    if limits.get("MaxWaitTimeInSeconds", float("inf")) < limits["MaxRuntimeInSeconds"]:
        yield "MaxWaitTimeInSeconds is below MaxRuntimeInSeconds"
    if len(keys := [tag["Key"] for tag in job.get("Tags", ())]) != len(set(keys)):
        yield "Tag keys must be unique"


class Aws(Proxy):
    def __init__(self, moto_url):
        super().__init__(moto_url)
        self.environment = {
            "AWS_ENDPOINT_URL": self.url,
            "AWS_ACCESS_KEY_ID": "testing-key",
            "AWS_SECRET_ACCESS_KEY": "testing-secret-key",
            "AWS_DEFAULT_REGION": REGION,
        }
        self._session = boto3.Session("testing", "testing", region_name=REGION)
        self._moto_url, self.jobs, self._states = moto_url, [], {}
        self.s3, self.logs = self.client("s3"), self.client("logs")
        self.s3.create_bucket(Bucket=BUCKET, CreateBucketConfiguration={"LocationConstraint": REGION})
        self.logs.create_log_group(logGroupName=LOG_GROUP)
        self.on("CreateTrainingJob", self.create)
        self.on("DescribeTrainingJob", self.describe)
        self.on("StopTrainingJob", json_reply({}))

    def client(self, service):
        return self._session.client(service, endpoint_url=self._moto_url)

    def create(self, request):
        name = request.json["TrainingJobName"]
        if problems := list(request_problems(request.json)):
            return aws_error("ValidationException", "; ".join(problems))
        if name in self._states:
            return aws_error("ResourceInUse", "Training job names must be unique")
        self.jobs.append(request.json)
        self._states[name] = {"TrainingJobStatus": "InProgress", "SecondaryStatus": "Pending"}
        return request.forward()

    def end(self, status, job=-1, **fields):
        self._states[self.jobs[job]["TrainingJobName"]] = {
            "TrainingJobStatus": status,
            "SecondaryStatus": status,
        } | fields

    def log(self, lines, host="algo-1"):
        stream = {
            "logGroupName": LOG_GROUP,
            "logStreamName": f"{self.jobs[-1]['TrainingJobName']}/{host}-{time.time_ns()}",
        }
        self.logs.create_log_stream(**stream)
        now = int(time.time() * 1000)
        self.logs.put_log_events(**stream, logEvents=[{"timestamp": now, "message": line} for line in lines if line])

    def put_output(self, name, file):
        job = self.jobs[-1]
        bucket, prefix = s3.split_uri(job["OutputDataConfig"]["S3OutputPath"])
        self.s3.upload_file(str(file), bucket, f"{prefix}/{job['TrainingJobName']}/output/{name}")

    def describe(self, request):
        if not (state := self._states.get(request.json["TrainingJobName"])):
            return aws_error("ValidationException", "Requested resource not found.")
        return json_reply(json.loads(request.forward()[1]) | state)


class CheckpointSync:
    """SageMaker's agent on one node. It marks each file beside it, and mirrors deletions."""

    def __init__(self, aws, folder, uri):
        self._s3, self._folder, (self._bucket, self._prefix) = aws.s3, folder, s3.split_uri(uri)
        self._stored, self._begun = self._files(), {}
        self.uploaded, self.stalled, self._ended = set(), False, threading.Event()
        self._thread = threading.Thread(target=self._run, daemon=True)
        self._thread.start()

    def end(self):
        self._ended.set()
        self._thread.join()

    def step(self):
        files = self._files()
        for name in {*self._stored, *self._begun} - files.keys():
            self._s3.delete_object(Bucket=self._bucket, Key=f"{self._prefix}/{name}")
            self._stored.pop(name, None)
            self._begun.pop(name, None)
        for name, version in files.items() - self._stored.items():
            uploading, uploaded = (self._folder / f"{name}.sagemaker-{state}" for state in ("uploading", "uploaded"))
            with suppress(FileNotFoundError):
                if self._begun.get(name) != version:
                    self._begun[name] = version
                    uploaded.unlink(missing_ok=True)
                    uploading.touch()
                elif not self.stalled:
                    content = (self._folder / name).read_bytes()
                    self._s3.put_object(Bucket=self._bucket, Key=f"{self._prefix}/{name}", Body=content)
                    self._stored[name] = version
                    self.uploaded.add(name)
                    uploaded.touch()
                    uploading.unlink()

    def _run(self):
        while not self._ended.wait(0.1):
            with suppress(FileNotFoundError):
                self.step()

    def _files(self):
        files = (file for file in self._folder.rglob("*") if ".sagemaker-" not in file.name and file.is_file())
        return {str(file.relative_to(self._folder)): file.stat().st_mtime_ns for file in files}


class Replay:
    """Runs the newest job's own entry point on what it uploaded, with a fresh disk for each node."""

    def __init__(self, aws, folder, **environment):
        self._aws, self._job = aws, aws.jobs[-1]
        with self._failing_the_job():
            self._start(aws, folder, environment)

    def _start(self, aws, folder, environment):
        hosts = [f"algo-{number + 1}" for number in range(self._job["ResourceConfig"]["InstanceCount"])]
        self.disks = {host: folder / host for host in hosts}
        for host in hosts:
            self._fill_disk(host, hosts)
        uri = self._job["CheckpointConfig"]["S3Uri"]
        self.syncs = [CheckpointSync(aws, disk / "checkpoints", uri) for disk in self.disks.values()]
        algorithm = self._job["AlgorithmSpecification"]
        environment |= aws.environment | self._job["Environment"] | {"TRAINING_JOB_NAME": self._job["TrainingJobName"]}
        self.nodes = [
            Container(
                [*algorithm["ContainerEntrypoint"], *algorithm["ContainerArguments"]],
                environment | {"HOME": "/mnt"},  # Outside /tmp, as on the system disk.
                {"/opt/ml": disk} | hosts_file(folder, *hosts),
                hostname=host,
            )
            for host, disk in self.disks.items()
        ]

    def kill(self):
        """Once all that is on the disks has reached S3."""
        for node, sync in zip(self.nodes, self.syncs, strict=True):
            node.kill()
            sync.end()
            sync.step()
            sync.step()
        self._end()

    def finish(self, status="Completed", exit_status=0):
        with self._failing_the_job():
            for node in self.nodes:
                assert node.wait() == exit_status, node.output[-6000:]
        self._end()
        for name, folder in {"model.tar.gz": "model", "output.tar.gz": "output/data"}.items():
            packed = self.disks["algo-1"].parent / name
            with tarfile.open(packed, "w:gz") as archive:
                for path in (path for disk in self.disks.values() for path in (disk / folder).iterdir()):
                    archive.add(path, path.name)
            self._aws.put_output(name, packed)
        failure = self.disks["algo-1"] / "output/failure"
        self._aws.end(status, **{"FailureReason": f"AlgorithmError: {failure.read_text()}"} if failure.exists() else {})

    @contextmanager
    def _failing_the_job(self):
        """A command that follows the job would otherwise wait for ever, and the test for that command."""
        try:
            yield
        except BaseException:
            self._aws.end("Failed")
            raise

    def _end(self):
        """AWS documents no last sync when a job ends, and no protection against nodes that write one key."""
        for host, node, sync in zip(self.disks, self.nodes, self.syncs, strict=True):
            sync.end()
            self._aws.log(node.lines, host)
        keys = [name for sync in self.syncs for name in sync.uploaded]
        assert not {name for name in keys if keys.count(name) > 1}

    def _fill_disk(self, host, hosts):
        disk = self.disks[host]
        shutil.rmtree(disk, ignore_errors=True)
        for name in ("model", "output/data", "input/config", "checkpoints"):
            (disk / name).mkdir(parents=True)
        channels = {c["ChannelName"]: c["DataSource"]["S3DataSource"]["S3Uri"] for c in self._job["InputDataConfig"]}
        for name, uri in channels.items():
            s3.download(self._aws.s3, uri, disk / "input/data" / name)
        s3.download(self._aws.s3, self._job["CheckpointConfig"]["S3Uri"], disk / "checkpoints")
        resources = {"current_host": host, "hosts": hosts, "network_interface_name": "lo"}
        configs = {
            "hyperparameters": self._job.get("HyperParameters", {}),
            "inputdataconfig": {name: {"TrainingInputMode": "File"} for name in channels},
            "resourceconfig": resources | {"current_instance_type": self._job["ResourceConfig"]["InstanceType"]},
        }
        for name, content in configs.items():
            (disk / f"input/config/{name}.json").write_text(json.dumps(content))
