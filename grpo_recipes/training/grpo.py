"""The stage `grpo`."""

from collections.abc import Iterator

from grpo_recipes.run.run import Run
from grpo_recipes.training.build import build_trainer
from grpo_recipes.training.context import StageContext
from grpo_recipes.training.sharing_trainer import SharingTrainer
from grpo_recipes.training.trainer_stage import TrainerStage
from grpo_recipes.training.trl_contract import trl_problems


class Grpo(TrainerStage):
    name, section = "grpo", "trainer"

    def problems(self, run: Run, name: str) -> Iterator[str]:
        yield from super().problems(run, name)
        yield from trl_problems()

    def build_trainer(self, context: StageContext) -> SharingTrainer:
        return build_trainer(context)
