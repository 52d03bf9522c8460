"""A stage of training, and the stages of a run. This imports no torch, since `Stage` is public."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

from grpo_recipes.config.targets import bind
from grpo_recipes.core.errors import InputError
from grpo_recipes.run.run import Run

if TYPE_CHECKING:
    from grpo_recipes.training.context import StageContext


class Stage:
    """Takes a model, trains it, and can resume. Its settings are the arguments of its `__init__`."""

    # Such a stage sets `context.answerer`, asks for the baseline itself, and so spares loading the model twice more.
    answers_live = False
    # The plan then counts the rows that have a gold answer.
    learns_from_gold = False

    def problems(self, run: Run, name: str) -> Iterator[str]:
        """Reasons to refuse the run before it is launched."""
        yield from ()

    def train(self, context: "StageContext") -> str | None:
        """Leaves a model in `context.output`. All ranks call this together. A returned reason stops the run."""
        raise NotImplementedError


def build_stages(run: Run) -> dict[str, Stage]:
    stages = {name: bind(section, f"method.stages.{name}")() for name, section in run.method.stages.items()}
    for name, stage in stages.items():
        if not isinstance(stage, Stage) or type(stage).train is Stage.train:
            raise InputError(f"method.stages.{name}._target_ must be a subclass of grpo_recipes.Stage with `train`.")
    return stages
