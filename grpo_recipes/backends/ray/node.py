"""A node that shares no disk with the others, and keeps its checkpoints in a bucket."""

import os
from pathlib import Path
from typing import Any

from grpo_recipes.backends.remote.aws import aws_errors
from grpo_recipes.backends.remote.bucket import BucketNode
from grpo_recipes.store import checkpoints, s3


class NodeWithOwnDisk(BucketNode):
    def __init__(self, inputs: Path, job: dict[str, Any]) -> None:
        super().__init__(inputs, job | {"run_folder": f"{os.environ['GRPO_RECIPES_SCRATCH']}/run"})
        # This node's files as they were when the bucket last had them too.
        self._stored: dict[str, int] = {}

    def enter(self) -> None:
        os.environ["GRPO_RECIPES_DISK_PER_NODE"] = "1"

    def receive(self) -> None:
        """Each node takes all nodes' parts, since its rank may be another than before."""
        with aws_errors():
            super().receive()
            s3.download(self._client(), self.job["checkpoints"], self.folder.checkpoints, checkpoints.SET_ASIDE)
        self._stored = self._files()

    def keep(self) -> None:
        """An older checkpoint leaves the bucket only when every node's part of the newer one has arrived."""
        from grpo_recipes.system import ranks

        bucket, prefix = s3.split_uri(self.job["checkpoints"])
        ranks.barrier()
        files = self._files() if ranks.leads_node() else {}
        with aws_errors():
            client = self._client()
            for name, changed in files.items():
                if changed != self._stored.get(name):
                    client.upload_file(str(self.folder.checkpoints / name), bucket, f"{prefix}/{name}")
            ranks.barrier()
            for name in self._stored.keys() - files.keys():
                client.delete_object(Bucket=bucket, Key=f"{prefix}/{name}")
        self._stored = files
        ranks.barrier()

    def deliver(self) -> None:
        with aws_errors():
            offline = self.folder.path.with_name("offline")
            self.folder.copy_offline_runs(offline)
            s3.upload(self._client(), offline, f"{self.job['storage']}/output")
            super().deliver()

    def _files(self) -> dict[str, int]:
        root = self.folder.checkpoints
        return {str(file.relative_to(root)): file.stat().st_mtime_ns for file in root.rglob("*") if file.is_file()}
