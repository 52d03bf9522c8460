"""S3 between a job and a launching machine that see no disk in common: large inputs one way, results the other."""

from pathlib import Path
from typing import Any

from grpo_recipes.backends.remote.aws import aws_errors
from grpo_recipes.store import s3
from grpo_recipes.worker.remote import Node

_LARGE_PARTS = ("model", "train/data", "train/own")


def upload_large_parts(payload: Path, uri: str, endpoint: str | None) -> None:
    """Takes them out of the payload. `BucketNode` puts them back."""
    large = payload.with_name("large")
    for name in _LARGE_PARTS:
        if (payload / name).exists():
            (large / name).parent.mkdir(parents=True, exist_ok=True)
            (payload / name).rename(large / name)
    with aws_errors():
        s3.upload(s3.connect(endpoint), large, f"{uri}/input")


def download(uri: str, endpoint: str | None, folder: Path) -> None:
    with aws_errors():
        s3.download(s3.connect(endpoint), uri, folder)


class BucketNode(Node):
    """The option `storage` is this job's place in the bucket. Without one, this is the default node."""

    def receive(self) -> None:
        storage = self.job["storage"]
        if storage:
            s3.download(self._client(), f"{storage}/input", self.inputs)

    def deliver(self) -> None:
        super().deliver()
        storage = self.job["storage"]
        if storage:
            client = self._client()
            bucket, prefix = s3.split_uri(storage)
            s3.upload(client, self.folder.model, f"{storage}/model")
            for name, file in self.folder.result_files().items():
                client.upload_file(str(file), bucket, f"{prefix}/output/{name}")

    def _client(self) -> Any:
        return s3.connect(self.job["storage_endpoint"])
