"""The settings of `backend=sagemaker`, and SageMaker's limits on them."""

import os
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Annotated

from pydantic import Field

from grpo_recipes.backends.remote.known_images import image_problems
from grpo_recipes.backends.remote.launcher import RemoteBackend
from grpo_recipes.backends.remote.requirements import image_needs
from grpo_recipes.backends.sagemaker.driver import masked_name
from grpo_recipes.backends.sagemaker.instances import instance_hardware
from grpo_recipes.backends.sagemaker.prices import PRICED_TYPES, list_price
from grpo_recipes.core.errors import refuse
from grpo_recipes.core.forms import form
from grpo_recipes.core.hardware import Hardware
from grpo_recipes.run.run import Run


@dataclass(kw_only=True)
class SageMakerSettings(RemoteBackend):
    instance_type: str
    region: str | None
    role: str | None
    bucket: Annotated[str, form(r"[a-z0-9][a-z0-9.-]{1,61}[a-z0-9]", "a bucket's name alone, such as my-runs")] | None
    prefix: Annotated[str, form(r"[\w-][\w./-]{0,199}", "a path such as team/runs, of at most 200 characters")]
    image: str | None
    volume_gb: Annotated[int, Field(ge=1, le=16384)]
    max_hours: Annotated[float, Field(ge=0.01, le=28 * 24)]
    spot: bool
    spot_wait_hours: Annotated[float, Field(ge=0)]
    subnets: Annotated[list[str], Field(max_length=16)]
    security_groups: Annotated[list[str], Field(max_length=5)]
    tags: Annotated[dict[str, str], Field(max_length=50)]

    def hardware(self, run: Run) -> Hardware:
        refuse([*self.setting_problems(), *self._limit_problems(run)])
        return self._hardware_of(self.instance_type, run)

    def other_machines(self, run: Run) -> Iterator[tuple[str, Hardware]]:
        # The person's number of processes may be more than another type has GPUs.
        if run.backend.processes is None:
            for instance_type in PRICED_TYPES:
                yield f"backend.instance_type={instance_type}", self._hardware_of(instance_type, run)

    def job_environment(self, reveal: bool) -> dict[str, str]:
        # The home folder is on a small system disk, and /tmp is on the job's own.
        variables = {"HF_HOME": "/tmp/huggingface", "XDG_CACHE_HOME": "/tmp/cache", **super().job_environment(reveal)}
        return {masked_name(name) if name in self.plain_secrets else name: value for name, value in variables.items()}

    def _hardware_of(self, instance_type: str, run: Run) -> Hardware:
        hardware = instance_hardware(instance_type, run.backend.processes, run.backend.nodes, self.volume_gb)
        return replace(hardware, price=list_price(instance_type, self.spot), max_hours=self.max_hours)

    def _limit_problems(self, run: Run) -> Iterator[str]:
        yield from image_problems(self.image or "", image_needs(run, self.requirements))
        environment = self.job_environment(reveal=False)
        if len(environment) > 100:
            yield f"backend.env: SageMaker takes 100 variables, and the job has {len(environment)}. Remove some."
        for name, value in environment.items():
            if max(len(name), len(value)) > 512:
                yield f"backend.env.{name[:40]}: SageMaker takes 512 characters. Send a file with backend.files."
        # SageMaker's own refusal would quote the value.
        for name in self.plain_secrets:
            if len(os.environ.get(name, "")) > 512:
                yield f"backend.plain_secrets: {name} is longer than SageMaker's 512 characters. Use backend.secrets."
        for name in self.secrets:
            if name.startswith("PIP_"):
                yield f"backend.secrets.{name} would be read only after pip has run. Name it in backend.plain_secrets."
        for name, value in self.tags.items():
            if len(name) > 128 or len(value) > 256 or name.lower().startswith("aws:"):
                yield f"backend.tags.{name[:40]}: AWS takes 128 characters, not `aws:`, for a key and 256 for a value."
            if not re.fullmatch(r"[\w .:/=+@-]+", name + value):
                yield f"backend.tags.{name[:40]}: AWS takes only letters, digits, spaces and _.:/=+-@ in a tag."
        if run.eval.keep_best and run.backend.nodes > 1:
            yield "eval.keep_best reloads a checkpoint, and SageMaker's nodes share no disk. Use backend.nodes=1."
        if bool(self.subnets) != bool(self.security_groups):
            yield "backend.subnets and backend.security_groups go together. Set both, or neither."
        if self.spot and run.trainer.get("save_strategy") == "no":
            yield "backend.spot=true with trainer.save_strategy=no starts again at each interruption. Save steps."
        if run.trainer.get("save_total_limit") == 1:
            yield "trainer.save_total_limit=1 deletes a checkpoint before the next has reached S3. Set it to 2 or more."
