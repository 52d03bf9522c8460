"""Where things go in a TrainJob's pod. The run folder is on the PVC, which the launching machine may not see."""

from grpo_recipes.store import s3
from grpo_recipes.worker.remote import Node


class Pod(Node):
    def receive(self) -> None:
        if storage := self.job["storage"]:
            s3.download(s3.connect(self.job["storage_endpoint"]), f"{storage}/input", self.inputs)

    def deliver(self) -> None:
        super().deliver()
        if storage := self.job["storage"]:
            client, (bucket, prefix) = s3.connect(self.job["storage_endpoint"]), s3.split_uri(storage)
            s3.upload(client, self.folder.model, f"{storage}/model")
            for name, file in self.folder.result_files().items():
                client.upload_file(str(file), bucket, f"{prefix}/output/{name}")
