"""What a remote backend is handed to start one job."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from grpo_recipes.backends.job import JobRecord
from grpo_recipes.backends.remote.payload import lay_out_payload
from grpo_recipes.backends.remote.tracking import job_variables
from grpo_recipes.core.hardware import Hardware
from grpo_recipes.run.run import Run

_FREE_PORT = "127.0.0.1:0"
# One node may take much longer to install than another.
_RENDEZVOUS_TIMEOUT = "timeout=3600"


@dataclass(frozen=True)
class Submission:
    """One attempt at a run. All attempts have one `remote_folder`, which is how a later one finds the checkpoints.

    `environment` holds the job's plain variables, and `scratch` is a folder that is deleted after `submit`.
    """

    run: Run
    hardware: Hardware
    environment: dict[str, str]
    token: str
    remote_folder: str
    scratch: Path
    requirements: Sequence[str] = ()
    files: Sequence[str] = ()

    @property
    def name(self) -> str:
        return f"{run_slug(self.run)}-{self.token}"

    def payload(
        self,
        node: str = "grpo_recipes.worker.remote.Node",
        options: Mapping[str, Any] | None = None,
        requirements: Sequence[str] = (),
        with_data: bool = True,
    ) -> Path:
        """A folder with all that the job needs. Its large files are links, which a copy must follow.

        Each worker builds the class `node` from `options`, and `requirements` are the packages that this class needs.
        """
        root = self.scratch / "payload"
        job = {**(options or {}), "node": node, "token": self.token, "variables": job_variables(self.run)}
        lay_out_payload(root, self.run, job, requirements, self.requirements, self.files, with_data)
        return root

    def command(self, payload: str | Path, rendezvous: str | None = _FREE_PORT) -> list[str]:
        return node_command(self.hardware, payload, rendezvous)

    def record(self, job: JobRecord) -> None:
        """Call it before the job is created, so that a lost reply or a kill cannot leave a job that nobody knows of."""
        job = {"name": self.name, "where": f"the job {self.name}", **job, "token": self.token}
        self.run.folder.update_state(job=job, remote_folder=self.remote_folder)


def node_command(hardware: Hardware, payload: str | Path, rendezvous: str | None = _FREE_PORT) -> list[str]:
    """Installs the requirements and starts one node's workers. Several nodes meet at `rendezvous`, HOST:PORT of one.

    With None, whoever runs the command sets PET_NODE_RANK, PET_MASTER_ADDR and PET_MASTER_PORT.
    """
    torchrun: dict[str, object] = {"NNODES": hardware.nodes, "NPROC_PER_NODE": hardware.processes}
    if rendezvous:
        torchrun |= {"RDZV_BACKEND": "c10d", "RDZV_ENDPOINT": rendezvous}
    else:
        torchrun["RDZV_CONF"] = _RENDEZVOUS_TIMEOUT
    if hardware.nodes == 1:
        torchrun["LOCAL_ADDR"] = "127.0.0.1"
    scripts = ["bash", f"{payload}/code/start.sh", "bash", f"{payload}/code/pod.sh"]
    return ["env", *(f"PET_{name}={value}" for name, value in torchrun.items()), *scripts]


def run_slug(run: Run) -> str:
    """Fits the services' rules for names, with room for what they and we append."""
    words = re.findall(r"[a-z0-9]+", run.folder.path.name.lower())
    return "-".join(["grpo", *words])[:36].rstrip("-")
