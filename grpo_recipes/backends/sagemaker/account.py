"""Finds the role, the bucket and the image in the person's account, and checks that they are there."""

from dataclasses import dataclass
from typing import Any

from grpo_recipes.backends.remote.aws import aws_errors, client, error_code, is_denied, open_session
from grpo_recipes.backends.sagemaker import images
from grpo_recipes.backends.sagemaker.settings import SageMakerSettings
from grpo_recipes.core.errors import InputError, refuse


@dataclass(frozen=True)
class Account:
    """`session` is the SDK's. It has the bucket."""

    session: Any
    number: str
    role: str
    image: str

    @property
    def region(self) -> str:
        return self.session.boto_region_name


def open_account(settings: SageMakerSettings, on_gpu: bool) -> Account:
    boto = open_session(settings.region)
    with aws_errors():
        number = client(boto, "sts").get_caller_identity()["Account"]
        session = _sdk_session(boto, settings.bucket, f"sagemaker-{boto.region_name}-{number}")
        role = _find_role(session, settings.role)
        image = images.job_image(settings.image, on_gpu, boto.region_name, number)
        refuse([*_secret_problems(boto, settings.secrets), *images.mirror_problems(boto, settings.image)])
        _check_bucket(boto, session.default_bucket(), number)
    return Account(session, number, role, image)


def offline_account(settings: SageMakerSettings, on_gpu: bool, region: str) -> Account:
    """Has placeholders for what only AWS knows. Its session sends nothing and stores nothing."""
    import boto3

    def refuse_to_send(**_: Any) -> None:
        raise InputError("A dry run asks AWS nothing, and the SDK's config is on S3. Use a local config file.")

    boto = boto3.Session(aws_access_key_id="none", aws_secret_access_key="none", region_name=region)
    boto.events.register("before-call", refuse_to_send)
    session = _sdk_session(boto, settings.bucket, f"sagemaker-{region}-<account>")
    session.upload_data = lambda path, bucket, key_prefix, **_: f"s3://{bucket}/{key_prefix}"
    configured = session.sagemaker_config["SageMaker"].get("TrainingJob", {}).get("RoleArn")
    role = settings.role or configured or "<role>"
    arn = role if role.startswith("arn:") else f"arn:aws:iam::<account>:role/{role}"
    return Account(session, "<account>", arn, images.job_image(settings.image, on_gpu, region, "<account>"))


def _sdk_session(boto: Any, bucket: str | None, default_bucket: str) -> Any:
    from sagemaker.core.config import load_sagemaker_config
    from sagemaker.core.helper.session_helper import Session

    config = load_sagemaker_config(s3_resource=boto.resource("s3")) or {"SchemaVersion": "1.0"}
    modules = config.setdefault("SageMaker", {}).setdefault("PythonSDK", {}).setdefault("Modules", {})
    modules["TelemetryOptOut"] = True
    name = bucket or modules.get("Session", {}).get("DefaultS3Bucket") or default_bucket
    session = Session(boto, default_bucket=name, sagemaker_config=config)
    # The SDK's own method would create a bucket whose name is misspelled.
    session.default_bucket = lambda: name
    return session


def _find_role(session: Any, role: str | None) -> str:
    from sagemaker.core.helper.iam_role_resolver import RoleValidationError, resolve_and_validate_role

    # Its check wants permissions that this job never uses, and SageMaker checks the rest when the job is created.
    try:
        return resolve_and_validate_role(role, "training", session, validate_role=False)
    except (RoleValidationError, ValueError) as error:
        cause = f"the role {role} does not exist" if role else "no role is set, and your AWS identity is not a role"
        raise InputError(
            f"backend.role: {cause}. Set it to the name or ARN of a role that SageMaker may assume; "
            "docs/remote-jobs.md has its policy."
        ) from error


def _check_bucket(boto: Any, bucket: str, account: str) -> None:
    from botocore.exceptions import ClientError

    s3 = client(boto, "s3")
    region = boto.region_name
    is_default = bucket == f"sagemaker-{region}-{account}"
    try:
        # Anyone can guess the default name, so a bucket of that name must be the account's own.
        s3.head_bucket(Bucket=bucket, **({"ExpectedBucketOwner": account} if is_default else {}))
    except ClientError as error:
        if is_denied(error):
            raise InputError(
                f"backend.bucket: you may not use {bucket}. Allow s3:ListBucket, or set another."
            ) from None
        if error_code(error) not in ("404", "NoSuchBucket"):
            raise
        if not is_default:
            raise InputError(
                f"backend.bucket: {bucket} does not exist. Create it with `aws s3 mb s3://{bucket} --region {region}`."
            ) from None
        place = {} if region == "us-east-1" else {"CreateBucketConfiguration": {"LocationConstraint": region}}
        s3.create_bucket(Bucket=bucket, **place)


def _secret_problems(boto: Any, secrets: dict[str, str]) -> list[str]:
    from botocore.exceptions import ClientError

    problems = []
    for variable, secret in secrets.items():
        try:
            client(boto, "secretsmanager").describe_secret(SecretId=secret)
        except ClientError as error:
            if error_code(error) == "ResourceNotFoundException":
                problems.append(
                    f"backend.secrets.{variable}: Secrets Manager has no such secret in {boto.region_name}. "
                    "Create it, and give its name or ARN here."
                )
            elif not is_denied(error):  # It is the job's role that must be able to read it.
                raise
    return problems
