"""The method `rejection`: it samples as GRPO does, keeps what the judge accepts, and learns that."""

from grpo_recipes.run.reward_terms import measures_reward
from grpo_recipes.training.context import StageContext
from grpo_recipes.training.grpo import Grpo
from grpo_recipes.training.step.groups import Objective
from grpo_recipes.training.step.objectives import rejection


class Rejection(Grpo):
    """With `equal_prompts`, every prompt counts alike however many of its completions are kept."""

    def __init__(self, equal_prompts: bool = True) -> None:
        self._equal_prompts = equal_prompts

    def objective(self, context: StageContext) -> Objective:
        knows_correct = not measures_reward(context.run.reward, [row.example for row in context.rows])
        return lambda groups: rejection(groups, knows_correct, self._equal_prompts)
