"""The method `guided`: GRPO, in which a group with no correct completion learns its row's gold answer instead."""

from typing import Annotated

from pydantic import Field

from grpo_recipes.training.context import StageContext
from grpo_recipes.training.grpo import Grpo, normalization_of
from grpo_recipes.training.step.groups import Objective
from grpo_recipes.training.step.objectives import guided


class Guided(Grpo):
    """`weight` is the advantage that a gold answer counts with."""

    learns_from_gold = True

    def __init__(self, weight: Annotated[float, Field(gt=0, allow_inf_nan=False)] = 1.0) -> None:
        self._weight = weight

    def objective(self, context: StageContext) -> Objective:
        normalization, gold = normalization_of(context.run), context.gold
        return lambda groups: guided(groups, normalization, lambda row: not gold.obstacle(row), self._weight)
