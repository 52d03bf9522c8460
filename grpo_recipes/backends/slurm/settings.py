"""The settings of `backend=slurm`, and what can be said against them without a cluster."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Annotated

from pydantic import Field

from grpo_recipes.backends.base import Backend
from grpo_recipes.backends.remote.launcher import RemoteBackend
from grpo_recipes.core.errors import refuse
from grpo_recipes.core.finding import Finding
from grpo_recipes.core.forms import form
from grpo_recipes.core.hardware import GB, Hardware
from grpo_recipes.engine.triton import asks_for_hub_kernels
from grpo_recipes.run.run import Run
from grpo_recipes.system.disk import room_for

# Inside the run folder, for all that the jobs read and write.
JOBS = "slurm"
# YAML reads 1:00:00 without quotes as 3600, and Slurm would take that for minutes.
_LOOKS_LIKE_SECONDS = 3600
_HAS_A_SETTING = {
    **{name: f"backend.{name}" for name in ("partition", "account", "time", "nodes")},
    "cpus-per-task": "backend.cpus",
    "mem": "backend.memory",
    "signal": "backend.grace_seconds",
    "no-requeue": "backend.max_restarts=0",
}
_NEEDED_AS_IT_IS = (
    *("job-name", "output", "error", "open-mode", "requeue", "ntasks", "ntasks-per-node", "export"),
    *("array", "clusters", "wrap", "wait", "test-only", "parsable"),
)


@dataclass(kw_only=True)
class SlurmSettings(RemoteBackend):
    sees_home = True

    partition: str | None
    account: str | None
    time: str | None
    gpus: Annotated[int, Field(ge=0)]
    gpu_type: Annotated[str, form(r"[\w.-]+", "a type alone, such as a100, with no count")] | None
    cpus: Annotated[int, Field(gt=0)] | None
    memory: Annotated[str, form(r"(?i)0|\d+[MGT]B?", "a whole number with a unit, such as 64G, or 0 for all")] | None
    sbatch: dict[str, str | bool]
    setup: list[str]
    python: str | None
    offline: bool
    grace_seconds: Annotated[int, Field(ge=1, le=65535)]
    max_restarts: Annotated[int, Field(ge=0)]

    def hardware(self, run: Run) -> Hardware:
        refuse([*self.setting_problems(), *self._time_problems(), *self._own_problems(run)])
        gpu = (self.gpu_type or "GPU").upper() if self.gpus else None
        room = room_for(run.folder.path, run.folder.path / JOBS) / GB
        return Hardware(run.backend.processes or self.gpus or 1, run.backend.nodes, gpu, disk_gb=room)

    def check_package(self, module: str, needed_by: str, extra: str | None = None) -> Iterator[Finding]:
        """The job has the launch's own packages, unless it is given others."""
        if self.python or self.requirements:
            return super().check_package(module, needed_by, extra)
        return Backend.check_package(self, module, needed_by, extra)

    def _time_problems(self) -> Iterator[str]:
        if self.time is None:
            return
        if self.time.isdigit() and int(self.time) >= _LOOKS_LIKE_SECONDS:
            yield f'backend.time={self.time} would be minutes. Write HOURS:MM:SS, with quotes in YAML: "4:00:00".'
            return
        seconds = to_seconds(self.time)
        if not seconds:
            yield f"backend.time={self.time}: write MINUTES, HOURS:MM:SS or DAYS-HOURS, such as 4:00:00."
        elif seconds <= self.grace_seconds:
            yield (
                f"backend.time={self.time} leaves no time to train, since the run saves {self.grace_seconds} s before "
                "the limit. Raise it, or lower backend.grace_seconds."
            )

    def _own_problems(self, run: Run) -> Iterator[str]:
        yield from self.process_problems(run, self.gpus)
        if "\\" in str(run.folder.path):
            yield f"output_dir={run.folder.path}: Slurm drops a backslash from a log's path. Choose another name."
        if self.offline and asks_for_hub_kernels(run):
            yield "trainer.model_init_kwargs.use_kernels needs the Hub. Set backend.offline=false, or leave it out."
        for name in self.sbatch:
            option = name.replace("_", "-")
            if not re.fullmatch(r"[a-z][a-z0-9_-]+", name):
                yield f"backend.sbatch.{name}: write sbatch's long option without its dashes, as in sbatch.qos=high."
            elif option in _HAS_A_SETTING:
                yield f"backend.sbatch.{name} has a setting of its own. Use {_HAS_A_SETTING[option]}."
            elif option in _NEEDED_AS_IT_IS:
                yield f"backend.sbatch.{name} cannot be changed, since the job could not be followed. Leave it out."
        yield from self.secret_file_problems()


def to_seconds(time: str) -> int | None:
    """None for what is no span of time, such as sinfo's `infinite`."""
    match = re.fullmatch(r"(?:(\d+)-)?(\d+(?::\d+){0,2})", time)
    if not match:
        return None
    parts = [int(part) for part in match[2].split(":")]
    units = (3600, 60, 1) if match[1] or len(parts) == 3 else (60, 1)
    return int(match[1] or 0) * 86400 + sum(part * unit for part, unit in zip(parts, units, strict=False))
