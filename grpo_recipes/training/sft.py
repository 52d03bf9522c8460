"""The stage `sft`: supervised training on the gold answers."""

from grpo_recipes.training.build import build_sft_trainer
from grpo_recipes.training.context import StageContext
from grpo_recipes.training.sft_trainer import SftTrainer
from grpo_recipes.training.trainer_stage import TrainerStage


class Sft(TrainerStage):
    name = section = "sft"
    learns_from_gold = True

    def build_trainer(self, context: StageContext) -> SftTrainer:
        return build_sft_trainer(context)
