"""Copies folders to and from S3, or a service that speaks its protocol."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from grpo_recipes.store.files import inside


def split_uri(uri: str) -> tuple[str, str]:
    bucket, _, key = uri.removeprefix("s3://").partition("/")
    return bucket, key.strip("/")


def patient_config() -> Any:
    """Retries throttled calls and dropped connections, with growing pauses."""
    from botocore.config import Config

    return Config(retries={"mode": "standard", "max_attempts": 8}, connect_timeout=10)


def connect(endpoint: str | None) -> Any:
    import boto3

    return boto3.Session().client("s3", endpoint_url=endpoint, config=patient_config())


def upload(client: Any, folder: Path, uri: str) -> None:
    bucket, prefix = split_uri(uri)
    for file in folder.rglob("*"):
        if file.is_file():
            client.upload_file(str(file), bucket, f"{prefix}/{file.relative_to(folder)}")


def names(client: Any, uri: str) -> Iterator[str]:
    bucket, prefix = split_uri(uri)
    for page in client.get_paginator("list_objects_v2").paginate(Bucket=bucket, Prefix=f"{prefix}/"):
        yield from (item["Key"][len(prefix) + 1 :] for item in page.get("Contents", ()) if item["Key"][-1] != "/")


def download(client: Any, uri: str, folder: Path, without: str | None = None) -> None:
    """`without` is a folder under the URI that is left out."""
    bucket, prefix = split_uri(uri)
    for name in names(client, uri):
        if name.partition("/")[0] == without:
            continue
        target = inside(folder, name)
        target.parent.mkdir(parents=True, exist_ok=True)
        client.download_file(bucket, f"{prefix}/{name}", str(target))
