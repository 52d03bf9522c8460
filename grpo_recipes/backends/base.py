"""What a backend must do. It knows nothing of GRPO: it starts `grpo_recipes.worker` on a run folder."""

from typing import TYPE_CHECKING, Protocol

from grpo_recipes.core.hardware import Hardware

if TYPE_CHECKING:
    from grpo_recipes.run.run import Run


class Launcher(Protocol):
    def hardware(self, run: "Run") -> Hardware: ...

    def describe(self, run: "Run") -> str:
        """What `launch` would start, for `backend.dry_run`."""

    def launch(self, run: "Run") -> None:
        """Runs the workers on the prepared run folder. They record the outcome there."""
