"""The settings of `backend=ray`, and what can be said against them without a cluster."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Annotated

from pydantic import Field

from grpo_recipes.backends.remote.launcher import RemoteBackend
from grpo_recipes.core.errors import refuse
from grpo_recipes.core.forms import StorageAddress
from grpo_recipes.core.hardware import Hardware
from grpo_recipes.run.run import Run


@dataclass(kw_only=True)
class RaySettings(RemoteBackend):
    place_settings = ("storage", "storage_endpoint")

    address: str
    storage: str | None
    storage_endpoint: StorageAddress | None
    mount: str | None
    gpus: Annotated[int, Field(ge=0)]
    cpus: Annotated[int, Field(gt=0)]
    resources: dict[str, Annotated[float, Field(gt=0)]]
    scale_up_minutes: Annotated[float, Field(ge=0)]
    grace_seconds: Annotated[int, Field(ge=1)]
    max_restarts: Annotated[int, Field(ge=0)]

    @property
    def uses_bucket(self) -> bool:
        return (self.storage or "").startswith("s3://")

    @property
    def bundle(self) -> dict[str, float]:
        """What the job reserves on each node."""
        return {"CPU": self.cpus, **({"GPU": self.gpus} if self.gpus else {}), **self.resources}

    def hardware(self, run: Run) -> Hardware:
        refuse([*self.setting_problems(), *self._storage_problems(), *self._own_problems(run)])
        return Hardware(run.backend.processes or self.gpus or 1, run.backend.nodes, "GPU" if self.gpus else None)

    def _storage_problems(self) -> Iterator[str]:
        storage = self.storage or ""
        names_bucket = self.uses_bucket and storage.removeprefix("s3://").strip("/")
        if not (storage.startswith("/") or names_bucket):
            yield (
                "backend.storage must say where the checkpoints go. Set it to the whole path of a folder that all "
                "nodes share, or to s3://BUCKET/PREFIX."
            )
        elif self.storage_endpoint and not self.uses_bucket:
            yield "backend.storage_endpoint needs backend.storage=s3://BUCKET/PREFIX."
        elif self.mount and self.uses_bucket:
            yield "backend.mount is where this machine sees a shared folder. Leave it out with a bucket."

    def _own_problems(self, run: Run) -> Iterator[str]:
        if not self.address.startswith(("http://", "https://")):
            yield f"backend.address={self.address}: write the URL of Ray's dashboard, such as http://HEAD:8265."
        yield from self.process_problems(run, self.gpus)
        for name in sorted(self.resources.keys() & {"CPU", "GPU"}):
            yield f"backend.resources.{name} has a setting of its own. Use backend.{name.lower()}s."
        if self.plain_secrets:
            yield (
                "backend.plain_secrets: Ray shows a job's request to all of the cluster's users. Set the variable on "
                "the nodes, or name a file there with backend.secrets.NAME=/PATH."
            )
        yield from self.secret_file_problems()
