"""What the rest of the package asks of the engine that samples completions during training."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, nullcontext
from typing import Any

from grpo_recipes.core.finding import Finding
from grpo_recipes.core.hardware import Hardware
from grpo_recipes.engine.shape import Shape
from grpo_recipes.run.run import Run


class Engine:
    """It imports no torch, since backends ask it what a job must install."""

    # For the plan. None is not worth a line.
    label: str | None = None
    # Whether the model that is trained also samples, so that its cache and its decoder matter.
    uses_trained_model = False
    requirements: tuple[str, ...] = ()
    # The releases of torch that those are built for, oldest first. With none, any will do.
    torch_versions: tuple[str, ...] = ()
    needs_triton = False

    def __init__(self, run: Run) -> None:
        self.run = run

    def check(self, hardware: Hardware, runs_here: bool) -> Iterator[Finding]:
        yield from ()

    def check_memory(self, shape: Shape, hardware: Hardware) -> Iterator[Finding]:
        yield from ()

    def reserved_bytes(self, hardware: Hardware) -> dict[str, float]:
        """What it takes of each training device, under a name for the plan."""
        return {}

    def trainer_defaults(self) -> dict[str, Any]:
        """Fields of `GRPOConfig`, unless the run sets them."""
        return {}

    def length_option(self, tokens: int) -> dict[str, int]:
        """For `generation_kwargs`, to cap every reply."""
        raise NotImplementedError

    def sampling(self, trainer: Any) -> AbstractContextManager[None]:
        """Around each call that samples for training. All ranks enter it together."""
        return nullcontext()

    def shortened(self, trainer: Any, tokens: int) -> AbstractContextManager[None]:
        """Caps the replies inside the block, if the engine can. What is too long is cut afterwards anyway."""
        return nullcontext()
