"""What the rest of the package asks of the engine that samples completions during training."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, nullcontext
from typing import TYPE_CHECKING

from grpo_recipes.core.finding import Finding
from grpo_recipes.core.hardware import Hardware
from grpo_recipes.engine.shape import Shape
from grpo_recipes.run.run import Run

if TYPE_CHECKING:
    from transformers import PreTrainedModel
    from trl import GRPOTrainer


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

    def trainer_defaults(self) -> dict[str, object]:
        """Fields of `GRPOConfig`, unless the run sets them."""
        return {}

    def generation_kwargs(self) -> dict[str, object]:
        """The run's, under the engine's own names, and with the cap on one reply of an episode."""
        run, given = self.run, self.run.trainer.get("generation_kwargs")
        per_turn = run.tools.use and run.tools.max_turn_tokens
        cap = {"max_new_tokens": min(per_turn, run.max_completion_tokens)} if per_turn else {}
        return (given if isinstance(given, dict) else {}) | cap

    def starting(self, model: "PreTrainedModel", revision: str | None) -> AbstractContextManager[None]:
        """Around the trainer's constructor."""
        return nullcontext()

    def sampling(self, trainer: "GRPOTrainer") -> AbstractContextManager[None]:
        """Around each call that samples for training. All ranks enter it together."""
        return nullcontext()

    def shortened(self, trainer: "GRPOTrainer", tokens: int) -> AbstractContextManager[None]:
        """Caps the replies inside the block, if the engine can. What is too long is cut afterwards anyway."""
        return nullcontext()
