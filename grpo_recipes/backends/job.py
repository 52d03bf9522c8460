"""A submitted job, as every service presents it."""

from abc import abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, Protocol

from grpo_recipes.core.errors import InputError

# What a backend keeps in run.json to find its job again.
JobRecord = dict[str, Any]
# The phase in which a job may be recorded and not exist yet.
SUBMITTING = "submitting the job"


@dataclass(frozen=True)
class JobState:
    """The service's own view. `missing` is a job that was deleted, or never created.

    With `overrules`, the detail counts for more than the workers' last words: they are gone, and did not learn why.
    """

    stage: Literal["active", "completed", "failed", "stopped", "missing"]
    detail: str = ""
    overrules: bool = False


class Job(Protocol):
    @abstractmethod
    def state(self) -> JobState: ...

    @abstractmethod
    def new_lines(self) -> Iterator[str]:
        """The log lines of all nodes that this object has not yet returned."""

    @abstractmethod
    def stop(self) -> None:
        """Has SIGTERM sent to each node's command, and returns without waiting."""

    def download_results(self, folder: Path) -> None:
        """Puts run.json and the result files there, as far as the service has them. Without it they come by log."""

    @abstractmethod
    def download_model(self, folder: Path) -> None:
        """Raises InputError, saying where the model is, if it cannot be reached from here."""

    def download_stage(self, stage: str, folder: Path) -> None:
        """Puts the files of the job's checkpoints/STAGE/result there, if it has any."""
        raise InputError(f"Copy checkpoints/{stage}/result from where the job ran into the run's folder.")
