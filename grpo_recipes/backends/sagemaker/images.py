"""Chooses the job's image. SageMaker pulls only from private ECR, so any other image is copied there with crane."""

import json
import os
import re
import shutil
import subprocess
import tempfile
from pathlib import Path
from typing import Any

from grpo_recipes.backends.remote.aws import aws_errors, client, error_code, is_denied, open_session
from grpo_recipes.core.errors import InputError, ServiceError

# The torch of constraints.txt. AWS patches this image until 2027-07-20.
DEFAULT_TORCH = "2.13"
_PRIVATE = re.compile(r"\d{12}\.dkr\.ecr[.-]")
_REFERENCE = re.compile(r"(?P<name>\w[\w.:/-]*?)(:(?P<tag>\w[\w.-]*))?(@sha256:(?P<digest>[0-9a-f]{64}))?", re.ASCII)
_PLATFORM = "--platform=linux/amd64"


def job_image(image: str | None, on_gpu: bool, region: str, account: str) -> str:
    if image is None:
        from sagemaker.core import image_uris

        try:
            return image_uris.retrieve(
                "pytorch-amzn2023",
                region,
                version=DEFAULT_TORCH,
                instance_type="ml.p4d.24xlarge" if on_gpu else "ml.m5.xlarge",
                image_scope="training",
            )
        except ValueError:
            raise InputError(f"backend.region={region}: AWS has no PyTorch image there. Check its spelling.") from None
    if _PRIVATE.match(image):
        return image
    domain = "amazonaws.com.cn" if region.startswith("cn-") else "amazonaws.com"
    return f"{account}.dkr.ecr.{region}.{domain}/{':'.join(mirror_name(image))}"


def mirror_name(image: str) -> tuple[str, str]:
    """The repository and the tag of an image's copy."""
    parts = _REFERENCE.fullmatch(image)
    if not parts:
        raise InputError(f"backend.image={image}: not an image's name. Write REGISTRY/NAME:TAG.")
    path = "/".join(re.sub(r"[^a-z0-9]+", "-", step).strip("-") for step in parts["name"].lower().split("/"))
    return f"grpo-recipes/{path}", f"sha256-{parts['digest']}" if parts["digest"] else parts["tag"] or "latest"


def mirror_problems(boto: Any, image: str | None) -> list[str]:
    from botocore.exceptions import ClientError

    if image is None or _PRIVATE.match(image):
        return []
    repository, tag = mirror_name(image)
    try:
        client(boto, "ecr").describe_images(repositoryName=repository, imageIds=[{"imageTag": tag}])
    except ClientError as error:
        if error_code(error) in ("RepositoryNotFoundException", "ImageNotFoundException"):
            return [
                "backend.image: SageMaker pulls only from private ECR, which has no copy of this image. Make one with: "
                f"grpo-recipes mirror-image backend.region={boto.region_name} backend.image={image}"
            ]
        if not is_denied(error):
            raise
    return []


def mirror(image: str | None, region: str | None) -> tuple[str, bool]:
    """Returns the copy's name, and whether it had to be made."""
    if image is None or _PRIVATE.match(image):
        raise InputError("mirror-image needs backend.image=NAME, an image that is not in private ECR yet.")
    repository, tag = mirror_name(image)
    if not shutil.which("crane"):
        raise InputError("mirror-image needs the program crane, of go-containerregistry. Install it on the PATH.")
    ecr = client(open_session(region), "ecr")
    with aws_errors():
        try:
            found = ecr.describe_repositories(repositoryNames=[repository])["repositories"][0]
        except ecr.exceptions.RepositoryNotFoundException:
            found = ecr.create_repository(repositoryName=repository)["repository"]
        token = ecr.get_authorization_token()["authorizationData"][0]["authorizationToken"]
    copy = f"{found['repositoryUri']}:{tag}"
    # The password is in a folder that only this user can read, and only for as long as crane runs.
    with tempfile.TemporaryDirectory() as config:
        Path(config, "config.json").write_text(json.dumps({"auths": {copy.partition("/")[0]: {"auth": token}}}))

        def crane(*arguments: str) -> subprocess.CompletedProcess[str]:
            environment = os.environ | {"DOCKER_CONFIG": config}
            return subprocess.run(["crane", *arguments, _PLATFORM], env=environment, capture_output=True, text=True)

        source = crane("digest", image)
        if source.returncode:
            raise InputError(f"backend.image={image}: cannot be read ({_last_line(source.stderr)}). Check its name.")
        if crane("digest", copy).stdout == source.stdout:
            return copy, False
        copied = crane("copy", image, copy)
        if copied.returncode:
            raise ServiceError(f"crane could not copy the image ({_last_line(copied.stderr)}). Repeat the command.")
    return copy, True


def _last_line(text: str) -> str:
    return text.strip().rpartition("\n")[2]
