"""The method `distill`: the student samples, and learns a teacher's log-probabilities of its own tokens."""

from collections.abc import Iterator
from dataclasses import replace

from grpo_recipes.engine.teacher import load_teacher, sharing_obstacle
from grpo_recipes.run.models import ModelSource
from grpo_recipes.run.run import Run
from grpo_recipes.training.context import StageContext
from grpo_recipes.training.grpo import Grpo, normalization_of
from grpo_recipes.training.grpo_trainer import GrpoTrainer
from grpo_recipes.training.step.groups import Objective
from grpo_recipes.training.step.objectives import distill
from grpo_recipes.training.step.teacher import GradedRollouts, find_teachers_disagreement, prepare_teacher


class Distill(Grpo):
    """`reward_weight` times GRPO's advantage is added to the teacher's. With 0, the reward only measures."""

    def __init__(self, reward_weight: float = 0.0) -> None:
        self._reward_weight = reward_weight

    def problems(self, run: Run, name: str) -> Iterator[str]:
        yield from super().problems(run, name)
        if not run.teacher.model:
            yield "method=distill needs teacher.model: a Hub name, a model's folder, or an earlier run's folder."
        if run.teacher.endpoint:
            yield (
                "teacher.endpoint: method=distill loads the teacher's weights and asks no server. Leave it out. To "
                "learn from a served model, let it write rows with the verb `synthesize`."
            )
        setting = f"method.stages.{name}.reward_weight={self._reward_weight:g}"
        if not 0 <= self._reward_weight < float("inf"):
            yield f"{setting}: must be a number, 0 or more."
        elif self._reward_weight and not any(term.weight for term in run.reward.terms.values()):
            yield f"{setting}: no reward term has a weight. Choose a reward, or set this to 0."

    def objective(self, context: StageContext) -> Objective:
        normalization = normalization_of(context.run)
        return lambda groups: distill(groups, normalization, self._reward_weight)

    def build_trainer(self, context: StageContext) -> GrpoTrainer:
        run, source = context.run, ModelSource(**context.state["teacher"])
        # The teacher comes second, since the trainer's arguments make it load straight into ZeRO-3's shards.
        trainer = super().build_trainer(context)
        teacher = prepare_teacher(trainer, load_teacher(run, source, context.tokenizer), run.shards_weights)
        config = trainer.transformers_model(teacher).config
        obstacle = sharing_obstacle(run, config, context.state["data"])
        if not obstacle:
            obstacle = find_teachers_disagreement(trainer, teacher, context.rows[0].prompt)
            if obstacle:
                context.status.warn(f"the teacher's prompts are not shared: {obstacle}.")

        sampler = trainer.sampler
        drawing = sampler.drawing
        if run.batch.draw == "auto":
            # Adaptive drawing goes by what is correct, and a teacher has something to teach on every row.
            drawing = replace(drawing, parts=None)
        rollouts = GradedRollouts(sampler.rollouts, trainer, teacher, shares=not obstacle)
        trainer.sampler = replace(sampler, rollouts=rollouts, drawing=drawing)
        return trainer
