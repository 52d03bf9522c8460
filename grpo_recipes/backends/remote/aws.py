"""AWS sessions, and AWS's errors in words that name the fix."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from grpo_recipes.core.errors import InputError, ServiceError, first_line, missing_extra, refuse
from grpo_recipes.store.s3 import patient_config

_LOG_IN = "Run `aws configure` or `aws sso login`, or set AWS_PROFILE."
_BAD_CREDENTIALS = ("ExpiredToken", "InvalidClientTokenId", "UnrecognizedClient", "InvalidAccessKeyId", "Signature")
_PASSING = ("Throttl", "TooManyRequests", "SlowDown", "RequestTimeout", "RequestLimitExceeded")


def require_sdk() -> None:
    refuse(missing_extra("sagemaker", "sagemaker", "backend=sagemaker"))


def open_session(region: str | None) -> Any:
    require_sdk()
    import boto3

    with aws_errors():
        session = boto3.Session(region_name=region)
    if not session.region_name:
        raise InputError("No AWS region is set. Set backend.region, or AWS_DEFAULT_REGION, or run `aws configure`.")
    return session


def client(session: Any, service: str) -> Any:
    return session.client(service, config=patient_config())


def error_code(error: BaseException) -> str:
    return (getattr(error, "response", None) or {}).get("Error", {}).get("Code", "")


def is_denied(error: BaseException) -> bool:
    return error_code(error).startswith(("AccessDenied", "403"))


@contextmanager
def aws_errors() -> Iterator[None]:
    from boto3.exceptions import Boto3Error
    from botocore.exceptions import BotoCoreError, ClientError

    try:
        yield
    except (BotoCoreError, ClientError, Boto3Error) as error:
        # A failed upload wraps the reply that tells why.
        raise _explained(error.__context__ if isinstance(error.__context__, ClientError) else error) from error


def _explained(error: Any) -> Exception:
    from botocore import exceptions

    code, said = error_code(error), first_line(error)
    no_login = (
        exceptions.NoCredentialsError,
        exceptions.PartialCredentialsError,
        exceptions.ProfileNotFound,
        exceptions.CredentialRetrievalError,
        exceptions.TokenRetrievalError,
        exceptions.SSOError,
    )
    if isinstance(error, no_login) or code.startswith(_BAD_CREDENTIALS):
        return InputError(f"AWS credentials are missing or have expired ({said}). {_LOG_IN}")
    if isinstance(error, exceptions.ParamValidationError | exceptions.InvalidRegionError):
        return InputError(f"backend: AWS's client refuses a setting: {' '.join(str(error).split())}")
    if code == "ResourceLimitExceeded":
        return InputError(
            f"The account's quota is too low ({said}). Request more of it under Service Quotas > Amazon SageMaker, "
            "wait for a running job, or choose another backend.instance_type or backend.region."
        )
    if is_denied(error):
        return InputError(f"AWS denies a permission ({said}). Add it to your IAM policy; docs/remote-jobs.md has one.")
    if code == "NoSuchBucket":
        return InputError(f"The bucket does not exist ({said}). Create it, or name another.")
    if code == "ValidationException" and "role" in said.lower():
        return InputError(f"backend.role: {said} The role must exist and trust sagemaker.amazonaws.com.")
    status = error.response.get("ResponseMetadata", {}).get("HTTPStatusCode", 500) if code else 500
    if status >= 500 or status == 429 or code.startswith(_PASSING):
        return ServiceError(f"AWS did not answer, also after retries ({said}). Check the connection and try again.")
    return InputError(f"AWS refuses the request: {said} Correct the backend's settings.")
