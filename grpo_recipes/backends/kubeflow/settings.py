"""The settings of `backend=kubeflow`, and what can be said against them without a cluster."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Annotated, Literal

from pydantic import Field

from grpo_recipes.backends.remote.known_images import image_problems
from grpo_recipes.backends.remote.launcher import RemoteBackend
from grpo_recipes.backends.remote.requirements import image_needs
from grpo_recipes.core.errors import refuse
from grpo_recipes.core.forms import StorageAddress, form
from grpo_recipes.core.hardware import Hardware
from grpo_recipes.run.run import Run

Name = Annotated[str, form(r"[a-z0-9]([a-z0-9.-]{0,251}[a-z0-9])?", "a Kubernetes name in lower case, such as team-a")]
_SET_BY_CONTROLLER = ("PET_NNODES", "PET_NPROC_PER_NODE", "PET_NODE_RANK", "PET_MASTER_ADDR", "PET_MASTER_PORT")


@dataclass(kw_only=True)
class KubeflowSettings(RemoteBackend):
    context: str | None
    namespace: Name | None
    runtime: Name
    runtime_kind: Literal["ClusterTrainingRuntime", "TrainingRuntime"]
    patch_form: Literal["auto", "runtimePatches", "podTemplateOverrides"]
    image: str | None
    pull_secrets: list[Name]
    gpus: Annotated[int, Field(ge=0)]
    gpu_resource: str
    cpus: Annotated[str, form(r"\d+(\.\d+)?m?", "a number of cores, such as 8 or 500m")]
    memory: Annotated[str, form(r"\d+(\.\d+)?[MGT]i?", "a number with a unit, such as 64Gi or 64G")]
    node_selector: dict[str, str]
    tolerations: list[dict[str, str | int | None]]
    queue: Name | None
    service_account: Name | None
    grace_seconds: Annotated[int, Field(ge=0)]
    claim: Name  # The PersistentVolumeClaim (PVC).
    mount: str | None
    storage: Annotated[str, form(r"s3://[^/].*", "an address such as s3://BUCKET/FOLDER")] | None
    storage_endpoint: StorageAddress | None

    def hardware(self, run: Run) -> Hardware:
        refuse([*self.setting_problems(), *self._own_problems(run)])
        return Hardware(run.backend.processes or self.gpus or 1, run.backend.nodes, "GPU" if self.gpus else None)

    def _own_problems(self, run: Run) -> Iterator[str]:
        yield from image_problems(self.image or "", image_needs(run, self.requirements))
        for name in {*self.env, *self.secrets, *self.plain_secrets}.intersection(_SET_BY_CONTROLLER):
            yield f"backend.env.{name}: Kubeflow sets it. Use backend.nodes and backend.processes."
        yield from self.process_problems(run, self.gpus)
        for variable, secret in self.secrets.items():
            if not re.fullmatch(r"[a-z0-9][a-z0-9.-]*(/[\w.-]+)?", secret):
                yield f"backend.secrets.{variable}: write the name of a Kubernetes Secret, or NAME/KEY."
        if self.storage_endpoint and not self.storage:
            yield "backend.storage_endpoint needs backend.storage=s3://BUCKET/PREFIX."
