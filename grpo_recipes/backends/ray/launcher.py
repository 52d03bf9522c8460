"""Runs the workers as a job of Ray, which reserves its nodes and starts torchrun on each."""

import json
import shutil
import sys
import zipfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from grpo_recipes.backends.job import JobRecord
from grpo_recipes.backends.ray import cluster
from grpo_recipes.backends.ray.job import RayJob
from grpo_recipes.backends.ray.settings import RaySettings
from grpo_recipes.backends.remote import bucket
from grpo_recipes.backends.remote.aws import aws_errors
from grpo_recipes.backends.remote.scripts.run_ray import shortage
from grpo_recipes.backends.remote.shared_disk import copy_payload
from grpo_recipes.backends.remote.submission import Submission, node_command, run_slug
from grpo_recipes.core.errors import InputError, missing_extra, refuse
from grpo_recipes.core.hardware import Hardware
from grpo_recipes.run.run import Run
from grpo_recipes.store import s3
from grpo_recipes.store.events import marker
from grpo_recipes.store.files import write_json

# The most that Ray's dashboard takes in one request.
LARGEST_UPLOAD = 100 << 20
_NODE = "grpo_recipes.backends.ray.node.NodeWithOwnDisk"
_PYTHON_FIX = "Run the cluster's workers from an image or an environment that has it."
# Ray kills the driver when this much more than the workers' own time to save has passed.
_CLEANING_SECONDS = 30


@dataclass(kw_only=True)
class Ray(RaySettings):
    def describe(self, run: Run) -> str:
        name = f"{run_slug(run)}-<id>"
        request = self._request(name, "<package, config and data>")
        plan = self._plan(self.hardware(run), "<id>", f"{name}/{name}")
        return json.dumps({"address": self.address, "request": request, "code/ray.json": plan}, indent=2)

    def preflight(self, run: Run, disk_bytes: float) -> None:
        super().preflight(run, disk_bytes)
        if self.mount and not Path(self.mount).expanduser().is_dir():
            raise InputError(
                f"backend.mount={self.mount}: no such folder. Name where this machine sees {self.storage}."
            )
        cluster.connect(self.address)
        nodes = cluster.node_resources(self.address)
        lack = None if nodes is None else shortage(nodes, self.bundle, run.backend.nodes)
        if lack:
            if not self.scale_up_minutes:
                raise InputError(f"{lack[0].upper()}{lack[1:]}. Lower backend.nodes, backend.gpus or backend.cpus.")
            wait = f"It fails unless the cluster grows within backend.scale_up_minutes={self.scale_up_minutes:g}."
            print(f"Warning: {lack}. {wait}", file=sys.stderr)
        if self.uses_bucket:
            refuse(missing_extra("boto3", "ray", "backend.storage"))
            with aws_errors():
                next(s3.names(s3.connect(self.storage_endpoint), self._in_storage(run_slug(run))), None)

    def submit(self, submission: Submission) -> None:
        client = cluster.connect(self.address)
        place = f"{submission.remote_folder}/{submission.name}"
        archive = _zipped(self._lay_out(submission, place), submission.scratch / "payload.zip")
        mount = str(Path(self.mount).expanduser().absolute()) if self.mount else None
        where = f"the Ray job {submission.name}\n  {self.address.rstrip('/')}/#/jobs/{submission.name}"
        record = {"service": "ray", "address": self.address, "place": place, "mount": mount}
        record |= {"storage": self._in_storage(""), "storage_endpoint": self.storage_endpoint}
        submission.record(record | {"where": f"{where}\n  {self._in_storage(submission.remote_folder)}"})
        try:
            client.submit_job(**self._request(submission.name, str(archive)))
        except InputError as error:
            # A retry after a lost reply is refused because of the job that the first try created.
            if cluster.EXISTS not in str(error):
                raise

    def job(self, record: JobRecord) -> RayJob:
        return RayJob(record)

    def _lay_out(self, submission: Submission, place: str) -> Path:
        """Returns what goes through Ray. The large parts take another way if there is one."""
        options: JobRecord = {"python_fix": _PYTHON_FIX}
        if self.uses_bucket:
            options |= {"storage": self._in_storage(place), "storage_endpoint": self.storage_endpoint}
            options |= {"checkpoints": self._in_storage(f"{submission.remote_folder}/checkpoints")}
            payload = submission.payload(_NODE, options, ["boto3"])
            bucket.upload_large_parts(payload, options["storage"], self.storage_endpoint)
        else:
            payload = submission.payload(options=options)
        write_json(payload / "code/ray.json", self._plan(submission.hardware, submission.token, place))
        if self.mount:
            copy_payload(payload, Path(self.mount).expanduser() / place)
            for name in ("model", "train"):
                shutil.rmtree(payload / name, ignore_errors=True)
        return payload

    def _request(self, name: str, archive: str) -> dict[str, Any]:
        variables = {"RAY_JOB_STOP_WAIT_TIME_S": str(self.grace_seconds + _CLEANING_SECONDS)}
        return {
            "submission_id": name,
            "entrypoint": "exec python code/run_ray.py",
            "runtime_env": {"working_dir": archive, "env_vars": variables},
        }

    def _plan(self, hardware: Hardware, token: str, place: str) -> dict[str, Any]:
        """For run_ray.py. The variables are not in the request, where Ray would expand any ${NAME} in their values."""
        payload = "." if self.uses_bucket else self._in_storage(place)
        threads = {"OMP_NUM_THREADS": str(max(1, self.cpus // hardware.processes))}
        # Ray shows all of a node's GPUs to an actor that has reserved none.
        devices = {} if self.gpus else {"CUDA_VISIBLE_DEVICES": ""}
        return {
            "marker": marker(token),
            "nodes": hardware.nodes,
            "bundle": self.bundle,
            "shared_payload": None if self.uses_bucket else payload,
            "command": node_command(hardware, payload, rendezvous=None),
            "environment": threads | devices | self.job_environment(reveal=False),
            "secrets": self.secrets,
            **{name: getattr(self, name) for name in ("scale_up_minutes", "grace_seconds", "max_restarts")},
        }

    def _in_storage(self, name: str) -> str:
        return f"{(self.storage or '').rstrip('/')}/{name}"


def _zipped(payload: Path, archive: Path) -> Path:
    """Given a folder, Ray would leave out what its rules exclude, such as a package of the person's named `venv`."""
    with zipfile.ZipFile(archive, "w", zipfile.ZIP_DEFLATED, strict_timestamps=False) as packed:
        for file in sorted(filter(Path.is_file, payload.rglob("*"))):
            # Weights do not shrink, so it would be in vain to pack large ones.
            if file.suffix != ".safetensors" or file.stat().st_size < LARGEST_UPLOAD:
                packed.write(file, file.relative_to(payload))
                if archive.stat().st_size < LARGEST_UPLOAD:
                    continue
            raise InputError(
                "The run's local model, data and files exceed the 100 MiB that Ray takes. Set backend.storage=s3://"
                "BUCKET, or launch where the shared folder is mounted and set backend.mount."
            )
    return archive
