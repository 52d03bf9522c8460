"""The stage `grpo`. A subclass that has another `objective` is another method."""

from collections.abc import Iterator

from grpo_recipes.run.run import Run
from grpo_recipes.training.build import build_grpo_trainer
from grpo_recipes.training.context import StageContext
from grpo_recipes.training.grpo_trainer import GrpoTrainer
from grpo_recipes.training.step.groups import Objective
from grpo_recipes.training.step.objectives import Normalization, grpo
from grpo_recipes.training.trainer_stage import TrainerStage
from grpo_recipes.training.trl_contract import trl_problems


class Grpo(TrainerStage):
    name, section = "grpo", "trainer"

    def problems(self, run: Run, name: str) -> Iterator[str]:
        yield from super().problems(run, name)
        yield from trl_problems()

    def objective(self, context: StageContext) -> Objective:
        normalization = normalization_of(context.run)
        return lambda groups: grpo(groups, normalization)

    def build_trainer(self, context: StageContext) -> GrpoTrainer:
        return build_grpo_trainer(context, self.objective(context))


def normalization_of(run: Run) -> Normalization:
    return Normalization(
        weights=[term.weight for term in run.reward.terms.values()],
        scale=run.trainer.get("scale_rewards", Normalization.scale),
        aggregation=run.trainer.get("multi_objective_aggregation", Normalization.aggregation),
    )
