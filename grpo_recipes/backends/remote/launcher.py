"""What the remote backends share: their common settings, and the way from a prepared folder to a followed job."""

import os
import re
import secrets
import shlex
import signal
import sys
import tempfile
from abc import abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated

from pydantic import Field

from grpo_recipes.backends.base import Backend
from grpo_recipes.backends.job import SUBMITTING, Job, JobRecord
from grpo_recipes.backends.remote.submission import Submission, node_command, run_slug
from grpo_recipes.backends.remote.tracker import Tracker
from grpo_recipes.core.errors import InputError, refuse
from grpo_recipes.core.finding import Finding, warning
from grpo_recipes.run.reward_terms import judge_keys
from grpo_recipes.run.run import Run
from grpo_recipes.system.secrets import redact
from grpo_recipes.system.signals import handled_by


@dataclass(kw_only=True)
class RemoteBackend(Backend):
    """A backend whose job outlives the launch. A subclass has `hardware`, `submit` and `job`."""

    runs_here = False
    # Whether the job reads the person's home folder, and so the logins in it.
    sees_home = False

    wait: bool = True
    poll_seconds: Annotated[float, Field(gt=0)] = 10
    env: dict[str, str] = field(default_factory=dict)
    secrets: dict[str, str] = field(default_factory=dict)
    plain_secrets: list[str] = field(default_factory=list)
    index_url: str | None = None
    requirements: list[str] = field(default_factory=list)
    files: list[str] = field(default_factory=list)

    @abstractmethod
    def submit(self, submission: Submission) -> None:
        """Sends the payload, calls `submission.record`, creates the job, and returns without waiting for it."""

    @abstractmethod
    def job(self, record: JobRecord) -> Job: ...

    def describe(self, run: Run) -> str:
        return shlex.join(node_command(self.hardware(run), "PAYLOAD"))

    def check_package(self, module: str, needed_by: str, extra: str | None = None) -> Iterator[Finding]:
        """A job installs our extras by itself."""
        package = module.replace("_", "-")
        if not (extra or any(line.replace("_", "-").startswith(package) for line in self.requirements)):
            yield warning(
                f"{needed_by} needs {package}. Unless the image has it, add backend.requirements=[{package}]."
            )

    def preflight(self, run: Run, disk_bytes: float) -> None:
        refuse(self.setting_problems())
        self.check_plain_secrets(run)

    def start(self, run: Run) -> None:
        folder = run.folder
        token = secrets.token_hex(3)
        remote_folder = folder.read_state()["remote_folder"] or f"{run_slug(run)}-{token}"
        try:
            # `stop` sends SIGTERM while there is no job yet, and that ends the upload as Ctrl-C does.
            with handled_by(signal.default_int_handler, signal.SIGTERM), tempfile.TemporaryDirectory() as scratch:
                folder.update_state(phase=SUBMITTING)
                job = self.hardware(run), self.job_environment(reveal=True), token, remote_folder
                self.submit(Submission(run, *job, Path(scratch), self.requirements, self.files))
            if not folder.read_job():
                raise InputError(f"{run.backend.target}.submit recorded no job. It must call submission.record.")
        except KeyboardInterrupt:
            if folder.read_job():
                raise
            folder.update_state(status="stopped", reason="interrupted before its job was created", phase=None)
            return
        except Exception as error:
            # Only a refusal shows that a recorded job does not exist. Otherwise the next command finds out.
            if isinstance(error, InputError) or not folder.read_job():
                reason = redact(f"not submitted: {error}")
                folder.update_state(status="failed", reason=reason, phase=None, job=None)
            raise
        folder.update_state(phase="starting")
        print(f"Submitted {folder.read_job()['where']}", flush=True)

    def follow(self, run: Run) -> None:
        if self.wait and run.folder.read_job():
            Tracker(run.folder, self.job(run.folder.read_job()), self.poll_seconds).follow()

    def job_environment(self, reveal: bool) -> dict[str, str]:
        """The plain variables. Without `reveal`, those of `plain_secrets` are placeholders."""
        index = {"PIP_INDEX_URL": self.index_url} if self.index_url else {}
        plain = {name: os.environ[name] if reveal else f"<{name}>" for name in self.plain_secrets}
        return {"HF_HUB_DISABLE_TELEMETRY": "1", "PYTHONUNBUFFERED": "1", **index, **self.env, **plain}

    def setting_problems(self) -> Iterator[str]:
        for setting in ("env", "secrets", "plain_secrets"):
            for name in getattr(self, setting):
                if not re.fullmatch(r"[A-Z_a-z]\w*", name, re.ASCII) or name.startswith("hf_"):
                    yield f"backend.{setting} takes the names of variables, such as HF_TOKEN, and one is not a name."
        for name in self.secrets.keys() & {*self.env, *self.plain_secrets}:
            yield f"backend.secrets.{name} is also set as a plain variable. Keep one of the two."

    def process_problems(self, run: Run, gpus: int) -> Iterator[str]:
        if gpus and (run.backend.processes or 0) > gpus:
            yield f"backend.processes={run.backend.processes}: a node has {gpus} GPUs. Raise backend.gpus."

    def secret_file_problems(self) -> Iterator[str]:
        """For a service that keeps no secrets itself. The value is not shown, since it may be the secret."""
        for name, file in self.secrets.items():
            if not file.startswith(("/", "~/")):
                yield f"backend.secrets.{name}: write the whole path of a file on the nodes that holds the secret."

    def check_plain_secrets(self, run: Run) -> None:
        unset = [name for name in self.plain_secrets if not os.environ.get(name)]
        refuse(f"backend.plain_secrets: {name} is not set here. Export it, or take it off the list." for name in unset)
        for name in ("HF_TOKEN", *judge_keys(run.reward)):
            if os.environ.get(name) and name not in (*self.secrets, *self.plain_secrets):
                print(f"Note: {name} stays here. If the job needs it, set backend.secrets.{name}.", file=sys.stderr)
