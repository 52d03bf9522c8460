"""What the remote backends share: their common settings, and the way from a prepared folder to a followed job."""

import os
import re
import secrets
import sys
import tempfile
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

from pydantic import Field

from grpo_recipes.backends.remote.job import Job
from grpo_recipes.backends.remote.tracker import Tracker
from grpo_recipes.core.errors import InputError, ServiceError, refuse
from grpo_recipes.core.hardware import Hardware
from grpo_recipes.run.run import Run

Record = dict[str, Any]


@dataclass(frozen=True)
class Submission:
    """One attempt at a run. All attempts have one `remote_folder`, which is how a later one finds the checkpoints."""

    run: Run
    token: str
    remote_folder: str
    scratch: Path
    # Called before the job is created, so that a lost reply or a kill cannot leave a job that nobody knows of.
    record: Callable[[Record], None]


@dataclass(kw_only=True)
class Remote(ABC):
    wait: bool
    poll_seconds: Annotated[float, Field(gt=0)]
    env: dict[str, str]
    secrets: dict[str, str]
    plain_secrets: list[str]
    index_url: str | None
    requirements: list[str]
    files: list[str]

    @abstractmethod
    def hardware(self, run: Run) -> Hardware:
        """Also refuses settings that the service would refuse. It needs neither credentials nor the network."""

    @abstractmethod
    def describe(self, run: Run) -> str: ...

    @abstractmethod
    def preflight(self, run: Run, disk_bytes: float) -> None:
        """Asks the service about all that the job needs, before anything is written or uploaded."""

    @abstractmethod
    def submit(self, submission: Submission) -> None: ...

    @abstractmethod
    def job(self, record: Record) -> Job: ...

    def launch(self, run: Run) -> None:
        folder, token = run.folder, secrets.token_hex(3)
        remote_folder = folder.read_state()["remote_folder"] or f"{run_slug(run)}-{token}"

        def record(job: Record) -> None:
            folder.update_state(job={**job, "token": token}, remote_folder=remote_folder)

        try:
            with tempfile.TemporaryDirectory() as scratch:
                self.submit(Submission(run, token, remote_folder, Path(scratch), record))
        except (InputError, ServiceError) as error:
            # After a ServiceError a recorded job may exist, and the next command finds out.
            if isinstance(error, InputError) or not folder.read_state()["job"]:
                folder.update_state(status="failed", reason=f"not submitted: {error}", phase=None, job=None)
            raise
        print(f"Submitted {folder.read_state()['job']['where']}", flush=True)
        self.attach(run)

    def attach(self, run: Run) -> None:
        if self.wait:
            self.tracker(run).follow()

    def tracker(self, run: Run) -> Tracker:
        return Tracker(run.folder, self.job(run.folder.read_state()["job"]), self.poll_seconds)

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

    def check_plain_secrets(self) -> None:
        unset = [name for name in self.plain_secrets if not os.environ.get(name)]
        refuse(f"backend.plain_secrets: {name} is not set here. Export it, or take it off the list." for name in unset)
        for name in ("HF_TOKEN", "WANDB_API_KEY"):
            if os.environ.get(name) and name not in (*self.secrets, *self.plain_secrets):
                print(f"Note: {name} stays here. If the job needs it, set backend.secrets.{name}.", file=sys.stderr)


def run_slug(run: Run) -> str:
    """Fits the rules for names of both services, with room for what they and we append."""
    words = re.findall(r"[a-z0-9]+", run.folder.path.name.lower())
    return "-".join(["grpo", *words])[:36].rstrip("-")
