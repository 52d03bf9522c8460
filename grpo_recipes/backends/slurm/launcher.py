"""Runs the workers as a batch job of Slurm, on a file system that the login node and the compute nodes share."""

import os
import shlex
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from grpo_recipes.backends.job import JobRecord
from grpo_recipes.backends.remote.shared_disk import copy_payload
from grpo_recipes.backends.remote.submission import Submission, run_slug
from grpo_recipes.backends.slurm import downloads, request
from grpo_recipes.backends.slurm.commands import slurm
from grpo_recipes.backends.slurm.job import BatchJob
from grpo_recipes.backends.slurm.settings import JOBS, SlurmSettings, to_seconds
from grpo_recipes.core.errors import InputError, refuse, suggestion
from grpo_recipes.run.run import Run

_PYTHON_FIX = "Launch from an environment that has it, or name another with backend.python."


@dataclass(kw_only=True)
class Slurm(SlurmSettings):
    def describe(self, run: Run) -> str:
        hardware = self.hardware(run)
        name = f"{run_slug(run)}-<id>"
        folder = run.folder.path / JOBS / name / name
        command = " \\\n  ".join(map(shlex.quote, ["sbatch", *request.options(self, hardware, name, folder), "job.sh"]))
        return f"{command}\n\n# job.sh\n{request.script(self, hardware, '<id>', folder, self._python(folder))}"

    def preflight(self, run: Run, disk_bytes: float) -> None:
        super().preflight(run, disk_bytes)
        absent = [name for name, file in self.secrets.items() if not Path(file).expanduser().is_file()]
        refuse(f"backend.secrets.{name}: no such file. Name a file that holds the secret." for name in absent)
        options = request.options(self, self.hardware(run), run_slug(run), run.folder.path)
        try:
            self._sbatch("--test-only", *options, script="#!/bin/bash\n")
        except InputError as error:
            raise InputError(f"{error} {self._advice(str(error))}".strip()) from None
        refuse(self._limit_problems())

    def submit(self, submission: Submission) -> None:
        run, hardware, name = submission.run, submission.hardware, submission.name
        folder = run.folder.path / JOBS / submission.remote_folder / name
        if self.offline:
            downloads.download_models(run)
        copy_payload(submission.payload(options={"python_fix": _PYTHON_FIX}), folder)
        if self.requirements:
            downloads.install(folder, self._base_python(), self.requirements, submission.environment)
        (folder / "code/requirements.txt").unlink()  # The nodes then install nothing.
        script = folder / "job.sh"
        script.write_text(request.script(self, hardware, submission.token, folder, self._python(folder)), "utf-8")
        record = {"service": "slurm", "folder": str(folder)}
        submission.record(record | {"where": f"the Slurm job {name}\n  {folder}"})
        reply = self._sbatch("--parsable", *request.options(self, hardware, name, folder), str(script))
        number = reply.split()[-1].partition(";")[0]
        submission.record(record | {"id": number, "where": f"the Slurm job {number} ({name})\n  {folder}"})

    def job(self, record: JobRecord) -> BatchJob:
        return BatchJob(record)

    def _python(self, folder: Path) -> str:
        return str(folder / "venv/bin/python") if self.requirements else self._base_python()

    def _base_python(self) -> str:
        return os.path.expanduser(self.python or sys.executable)

    def _limit_problems(self) -> Iterator[str]:
        """By default Slurm accepts a job that is too long for its partition, and never starts it."""
        # A QOS may lift the limit, and a reservation too.
        if not self.time or self.sbatch.keys() & {"qos", "reservation", "time-min", "time_min"}:
            return
        limits = dict(line.split() for line in slurm("sinfo", "--noheader", "--format=%P %l").splitlines())
        chosen = [name for name in limits if name.endswith("*")]
        named = self.partition or os.environ.get("SBATCH_PARTITION")
        if named:
            chosen = [name for name in limits if name.rstrip("*") in named.split(",")]
        wanted = to_seconds(self.time) or 0
        if chosen and all((to_seconds(limits[name]) or wanted) < wanted for name in chosen):
            yield (
                f"backend.time={self.time}: the partition {chosen[0].rstrip('*')} allows {limits[chosen[0]]}, so the "
                "job would never start. Lower it, since the run requeues itself, or name a backend.sbatch.qos."
            )

    def _sbatch(self, *arguments: str, script: str = "") -> str:
        return slurm("sbatch", *arguments, environment=request.environment(self.plain_secrets), script=script)

    def _advice(self, refusal: str) -> str:
        if "not on the PATH" in refusal:
            return ""
        if "invalid partition" in refusal.lower():
            return f"backend.partition: {suggestion(self.partition, slurm('sinfo', '-h', '-o', '%R').split())}"
        return (
            "Check backend.partition, account, time, nodes, gpus, cpus, memory and sbatch against "
            '`sinfo -o "%P %l %D %G %c %m"`.'
        )
