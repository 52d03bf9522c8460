import json
import re
from contextlib import suppress

import pytest

from grpo_recipes import InputError
from grpo_recipes.backends.sagemaker.instances import has_local_disk, instance_hardware
from grpo_recipes.core.hardware import GB
from grpo_recipes.store import s3
from grpo_recipes.system.secrets import flatten
from tests.support.aws import BUCKET, ON_SAGEMAKER, REGION, ROLE, aws_error, ec2_instance_types, request_shape
from tests.support.proxy import DROP

DETACHED = (*ON_SAGEMAKER, "backend.wait=false")
TOKEN = "a-token-for-tests"


def uploads(aws):
    names = list(s3.names(aws.s3, f"s3://{BUCKET}/grpo-recipes"))
    return {
        name: aws.s3.get_object(Bucket=BUCKET, Key=f"grpo-recipes/{name}")["Body"].read().decode(errors="replace")
        for name in names
    }


def test_the_headline_command_creates_the_recipes_job(aws, cli, shared_data, downloads, tmp_path, monkeypatch):
    monkeypatch.setenv("WANDB_API_KEY", TOKEN)
    aws.client("secretsmanager").create_secret(Name="wandb", SecretString=TOKEN)
    data, long_name = f"dataset.path={shared_data}/xlam/first_1200.jsonl", f"output_dir={tmp_path}/{'Long_name.' * 9}"
    output = cli("model=smollm3", "strategy=zero3", *DETACHED, data, long_name, "backend.secrets.WANDB_API_KEY=wandb")

    (job,) = aws.jobs
    assert job["TrainingJobName"] in output
    assert "100 of 128 prompts × 8 completions" in output
    assert "8 × 2 per device × 64 accumulation steps" in output
    assert job["ResourceConfig"] == {"InstanceType": "ml.p4d.24xlarge", "InstanceCount": 1, "VolumeSizeInGB": 200}
    assert (job["StoppingCondition"], job["Environment"]["NCCL_DEBUG"]) == ({"MaxRuntimeInSeconds": 21600}, "WARN")
    assert job["AlgorithmSpecification"]["TrainingImage"].endswith("/pytorch:2.13-cu133-amzn2023-sagemaker")
    assert not [request for request in aws.requests if b"SimulatePrincipalPolicy" in request.body[:200]]
    files = {name.partition("/input/")[2]: text for name, text in uploads(aws).items()}
    assert json.loads(files["sm_drivers/distributed.json"])["process_count_per_node"] == 8
    assert "stage: 3" in files["train/config.yaml"]
    assert "deepspeed==" in files["code/requirements.txt"]
    assert files["train/data/train.jsonl"].count("\n") > 400
    for secret in (TOKEN, aws.environment["AWS_SECRET_ACCESS_KEY"]):
        assert secret not in json.dumps([job, files, output])


def test_settings_reach_the_request_and_a_dry_run_shows_the_same(aws, cli, toy, monkeypatch):
    monkeypatch.setenv("TOY_TOKEN", TOKEN)
    settings = [*toy, *DETACHED, "backend.instance_type=ml.g5.12xlarge", "backend.nodes=2", "backend.spot=true"]
    settings += ["backend.tags.team=tools", "backend.subnets=[subnet-1]", "backend.security_groups=[sg-1]"]
    settings += ["backend.index_url=https://packages.example/simple", "backend.plain_secrets=[TOY_TOKEN]"]
    dry = cli(*settings, "backend.dry_run=true")
    assert not aws.requests
    assert TOKEN not in dry

    cli(*settings)
    (job,) = aws.jobs
    assert job["EnableManagedSpotTraining"]
    assert job["StoppingCondition"]["MaxWaitTimeInSeconds"] == 12 * 3600
    assert job["VpcConfig"] == {"Subnets": ["subnet-1"], "SecurityGroupIds": ["sg-1"]}
    assert (job["Tags"], job["ResourceConfig"]["InstanceCount"]) == ([{"Key": "team", "Value": "tools"}], 2)
    assert job["Environment"]["PIP_INDEX_URL"] == "https://packages.example/simple"
    real = json.dumps(job).replace(job["TrainingJobName"].split("-")[2], "<id>").replace(TOKEN, "<TOY_TOKEN>")
    assert json.loads(re.sub(r"\d{14}", "", real)) == json.loads(re.sub(r"\d{14}", "", dry))


def test_a_dry_run_needs_no_account_and_writes_nothing(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    request = flatten(json.loads(cli("experiment=sagemaker_xlam", "backend.dry_run=true")))
    assert request["RoleArn"] == "arn:aws:iam::<account>:role/<role>"
    assert request["AlgorithmSpecification.TrainingImage"].startswith("<registry>.dkr.ecr.<region>.")
    assert request["CheckpointConfig.S3Uri"].startswith("s3://sagemaker-<region>-<account>/")
    assert not list(tmp_path.iterdir())


@pytest.fixture
def sdk_config(tmp_path, monkeypatch):
    def write(**job):
        (tmp_path / "sdk.yaml").write_text(json.dumps({"SchemaVersion": "1.0", "SageMaker": {"TrainingJob": job}}))
        monkeypatch.setenv("SAGEMAKER_USER_CONFIG_OVERRIDE", str(tmp_path / "sdk.yaml"))

    return write


def test_the_sdks_config_file_and_default_bucket_apply_beside_our_settings(aws, cli, toy, sdk_config):
    same = {"RoleArn": ROLE, "EnableInterContainerTrafficEncryption": True}
    same["VpcConfig"] = {"Subnets": ["subnet-1"], "SecurityGroupIds": ["sg-1"]}
    tags = [{"Key": "cost", "Value": "lab"}, {"Key": "team", "Value": "other"}]
    sdk_config(**same, Tags=tags, Environment={"NO_PROXY": "corp", "NCCL_DEBUG": "INFO"})
    cli(*toy, "backend=sagemaker", "backend.wait=false", "backend.tags.team=tools")
    (job,) = aws.jobs
    assert {key: job.get(key) for key in same} == same
    assert {tag["Key"]: tag["Value"] for tag in job["Tags"]} == {"cost": "lab", "team": "tools"}
    assert (job["Environment"]["NO_PROXY"], job["Environment"]["NCCL_DEBUG"]) == ("corp", "WARN")
    assert list(s3.names(aws.s3, f"s3://sagemaker-{REGION}-123456789012/grpo-recipes"))


@pytest.mark.parametrize(("instance", "key"), [("ml.g4dn.xlarge", None), ("ml.r5d.large", None), ("ml.m5.large", "k")])
def test_the_volumes_key_and_size_go_only_where_there_is_a_volume(aws, cli, toy, sdk_config, instance, key):
    sdk_config(ResourceConfig={"VolumeKmsKeyId": "k"})
    cli(*toy, *DETACHED, f"backend.instance_type={instance}")
    resources = aws.jobs[0]["ResourceConfig"]
    assert resources.get("VolumeKmsKeyId") == key
    assert (resources["VolumeSizeInGB"] == 200) == bool(key)


def test_the_instance_types_are_as_ec2_describes_them():
    offered = request_shape().members["ResourceConfig"].members["InstanceType"].enum
    described = {name: found for name in offered if (found := ec2_instance_types().get(name.removeprefix("ml.")))}
    known = []
    for name, instance in described.items():
        disk = instance.get("InstanceStorageInfo", {}).get("TotalSizeInGB")
        assert has_local_disk(name) == bool(disk), name
        with suppress(InputError):
            if (ours := instance_hardware(name, None, 1, 200)).gpu:
                (gpu,) = instance["GpuInfo"]["Gpus"]
                theirs = gpu["Name"], gpu["Count"], gpu["MemoryInfo"]["SizeInMiB"] / 1024, disk * 1e9 / GB
                assert (ours.gpu, ours.processes, ours.memory_gb, ours.disk_gb) == theirs, name
                known.append(name)
    assert len(known) == 37


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("backend.role=null", "no role is set"),
        ("backend.role=absent", "the role absent does not exist"),
        ("backend.bucket=absent", "aws s3 mb s3://absent"),
        ("backend.secrets.HF_TOKEN=absent", "Secrets Manager has no such secret"),
        (f"backend.secrets.HF_TOKEN=hf_{'x' * 34}", "looks like a token"),
        ("backend.env.HF_TOKEN=abc", "backend.secrets"),
        ("backend.plain_secrets=[UNSET_TOKEN]", "is not set here"),
        ("backend.image=public.ecr.aws/a/b:1", "grpo-recipes mirror-image"),
        ("backend.image=763104351884.dkr.ecr.eu-west-1.amazonaws.com/pytorch-training:2.8.0-gpu", "has torch 2.8"),
        ("backend.instance_type=ml.p4d.24xlarg", "Did you mean ml.p4d.24xlarge?"),
        ("backend.processes=9", "has 8 GPUs"),
        ("backend.nodes=3", "24 processes cannot share"),
        ("backend.subnets=[subnet-1]", "go together"),
        (f"backend.env.LONG={'x' * 513}", "512 characters"),
        ("backend.tags.team=a+b$c", "only letters, digits"),
        ("backend.plain_secrets=[LONG_URL]", "longer than SageMaker's 512"),
        ("backend.secrets.PIP_INDEX_URL=index", "only after pip has run"),
        ("backend.nodes=2 eval.keep_best=true eval.every_steps=3", "nodes share no disk"),
        ("backend.volume=1", "Did you mean volume_gb?"),
        ("trainer.save_total_limit=1", "before the next has reached S3"),
    ],
    ids=lambda text: text[:30],
)
def test_a_mistake_is_refused_before_anything_is_written(aws, cli, toy, folder, monkeypatch, override, message):
    monkeypatch.setenv("LONG_URL", "x" * 513)
    assert message in cli(*toy, *DETACHED, *override.split(), status=2)
    assert not (aws.jobs or aws.sent("PUT") or folder.path.exists())


@pytest.mark.parametrize(
    ("unset", "message"), [("AWS_ACCESS_KEY_ID", "aws sso login"), ("AWS_DEFAULT_REGION", "backend.region")]
)
def test_missing_credentials_and_region_name_their_fix(aws, cli, toy, monkeypatch, unset, message):
    monkeypatch.delenv(unset)
    assert message in cli(*toy, *DETACHED, status=2)


def test_a_refused_job_names_its_fix_and_the_same_command_works_later(aws, cli, toy, folder):
    for action, reply, message in [
        ("PUT /", (403, b"<Error><Code>AccessDenied</Code><Message>No</Message></Error>", {}), "denies a permission"),
        ("CreateTrainingJob", aws_error("ResourceLimitExceeded", "The limit is 0 Instances"), "Service Quotas"),
        ("CreateTrainingJob", aws_error("AccessDeniedException", "may not iam:PassRole"), "iam:PassRole). Add it"),
        ("CreateTrainingJob", aws_error("ValidationException", "Could not assume role"), "trust sagemaker"),
    ]:
        aws.on(action, reply, times=1)
        assert message in cli(*toy, *DETACHED, status=2)
        assert (folder.read_state()["status"], folder.read_state()["job"]) == ("failed", None)
    cli(*toy, *DETACHED)
    assert len(aws.jobs) == 1


def test_throttling_and_a_lost_reply_start_one_job(aws, cli, toy, folder):
    aws.on("CreateTrainingJob", lambda request: aws.create(request) and DROP, times=1)
    aws.on("CreateTrainingJob", aws_error("ThrottlingException"), times=2)
    cli(*toy, *DETACHED)
    assert len(aws.sent("CreateTrainingJob")) == 4
    assert [job["TrainingJobName"] for job in aws.jobs] == [folder.read_state()["job"]["name"]]


def test_after_an_outage_the_same_command_finds_the_job_that_it_started(aws, cli, toy):
    aws.on("CreateTrainingJob", lambda request: aws.create(request) and DROP)
    down = [True]
    aws.on("DescribeTrainingJob", lambda request: DROP if down else aws.describe(request))
    assert "did not answer" in cli(*toy, *DETACHED, status=1)
    down.clear()
    assert "Still active" in cli(*toy, *DETACHED)
    assert "different run" in cli(*toy, "backend=local", status=2)
    assert len(aws.jobs) == 1
