"""Has a teacher grade each token that the student has sampled."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import torch
from torch import nn
from trl.models import prepare_deepspeed
from trl.trainer.utils import add_fused_lm_head

from grpo_recipes.chat.prompts import encode_prompts
from grpo_recipes.engine.sharing.probe import find_disagreement
from grpo_recipes.training.resumable import ResumableTrainer
from grpo_recipes.training.step.groups import Completion
from grpo_recipes.training.step.metrics import StepMetrics
from grpo_recipes.training.step.policy import Policy
from grpo_recipes.training.step.reference import log_probs_of, policy_log_probs
from grpo_recipes.training.step.rollouts import Rollouts
from grpo_recipes.training.step.tensors import completion_tensors


def prepare_teacher(trainer: ResumableTrainer, teacher: nn.Module, is_sharded: bool) -> nn.Module:
    # Both are read at the sampling temperature. Otherwise a student that equals its teacher would still be moved.
    add_fused_lm_head(trainer.transformers_model(teacher), trainer.temperature, trainer.args.cast_lm_head_to_fp32)
    teacher = prepare_deepspeed(teacher, trainer.accelerator) if is_sharded else teacher.to(trainer.args.device)
    trainer.frozen_models.append(teacher)
    return teacher


def find_teachers_disagreement(trainer: ResumableTrainer, teacher: nn.Module, prompt: str) -> str | None:
    (tokens,) = encode_prompts(trainer.processing_class, [prompt])
    return find_disagreement(teacher, trainer.transformers_model(teacher), tokens, trainer.args.device)


@dataclass(frozen=True)
class GradedRollouts:
    """Gives the completions of `rollouts` their `teacher_advantages`. With `shares`, the teacher can read a tree."""

    rollouts: Rollouts
    trainer: ResumableTrainer
    teacher: nn.Module
    shares: bool

    def roll_out(
        self, policy: Policy, rows: Sequence[int], seed: str, metrics: StepMetrics
    ) -> tuple[list[Completion], list[str]]:
        completions, texts = self.rollouts.roll_out(policy, rows, seed, metrics)
        graded = [
            replace(completion, teacher_advantages=advantages[: len(completion.tokens)])
            for completion, advantages in zip(completions, self._advantages(completions), strict=True)
        ]
        return graded, texts

    @torch.no_grad()
    def _advantages(self, completions: Sequence[Completion]) -> list[list[float]]:
        trainer = self.trainer
        tensors = completion_tensors(completions, trainer.processing_class.pad_token_id, trainer.pad_to_multiple_of)
        tensors = {name: values.to(trainer.args.device) for name, values in tensors.items()}
        teachers = log_probs_of(trainer, self.teacher, tensors, trainer.micro_batch_limit if self.shares else None)
        own = policy_log_probs(trainer, tensors)
        return (teachers - own).masked_fill(tensors["tool_mask"] == 0, 0).tolist()
