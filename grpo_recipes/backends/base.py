"""All that a launch asks of a backend. A backend starts workers on a prepared run folder, and they do the rest."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any, ClassVar

from grpo_recipes.backends.job import Job, JobRecord
from grpo_recipes.config.targets import bind, locate
from grpo_recipes.core.errors import InputError, missing_extra
from grpo_recipes.core.finding import Finding
from grpo_recipes.core.hardware import Hardware

if TYPE_CHECKING:
    from grpo_recipes.run.run import Run


class Backend(ABC):
    """The defaults are those of a backend that trains on this machine and has ended when `start` returns."""

    runs_here = True
    wait = True
    poll_seconds: float = 10
    # Further settings that say where the checkpoints are, and so cannot change once a run has trained.
    place_settings: ClassVar[tuple[str, ...]] = ()

    @abstractmethod
    def hardware(self, run: "Run") -> Hardware:
        """Also refuses settings that cannot work. It needs neither credentials nor the network."""

    @abstractmethod
    def describe(self, run: "Run") -> str:
        """What would be started, for `backend.dry_run`."""

    def other_machines(self, run: "Run") -> Iterator[tuple[str, Hardware]]:
        """What else the service offers, each with the override that chooses it. The plan looks for a cheaper one."""
        yield from ()

    def check_package(self, module: str, needed_by: str, extra: str | None = None) -> Iterator[Finding]:
        """Whether the workers will have a package. `extra` is the extra of ours that installs it, if one does."""
        if extra:
            yield from map(Finding, missing_extra(module, extra, needed_by))
        elif not find_spec(module):
            yield Finding(f"{needed_by} needs a package that is missing. Run: pip install {module.replace('_', '-')}")

    def preflight(self, run: "Run", disk_bytes: float) -> None:  # noqa: B027
        """Asks the service about all that the job needs, before anything is written or uploaded."""

    @abstractmethod
    def start(self, run: "Run") -> None: ...

    def follow(self, run: "Run") -> None:  # noqa: B027
        """Shows the progress of a job that has started, until it ends."""

    def job(self, record: JobRecord) -> Job:
        """The job that `start` recorded, perhaps in another process."""
        raise InputError(f"run.json names the job {record['name']}, and config.yaml a backend that has no jobs.")


class _Blocking(Backend):
    """Adapts a class that has only `hardware`, `describe` and a `launch` that waits for the workers."""

    def __init__(self, launcher: Any) -> None:
        self._launcher = launcher

    def hardware(self, run: "Run") -> Hardware:
        return self._launcher.hardware(run)

    def describe(self, run: "Run") -> str:
        return self._launcher.describe(run)

    def start(self, run: "Run") -> None:
        self._launcher.launch(run)


def backend_of(run: "Run") -> Backend:
    missing = sorted(getattr(locate(run.backend.target, "backend"), "__abstractmethods__", ()))
    if missing:
        raise InputError(f"backend._target_={run.backend.target} lacks {', '.join(missing)}. See docs/extending.md.")
    built = bind(run.backend, "backend")()
    return built if isinstance(built, Backend) else _Blocking(built)
