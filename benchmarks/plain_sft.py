"""The baseline that a person would write: a stock `SFTTrainer` on the run's own prompts and gold answers."""

import time
from typing import Any

import torch
from datasets import Dataset
from transformers import TrainerCallback
from trl import SFTConfig, SFTTrainer

from grpo_recipes import Stage
from grpo_recipes.config.batch import DEFAULT_PER_DEVICE, sft_batch
from grpo_recipes.data.augment import derived_kind
from grpo_recipes.engine import loading
from grpo_recipes.rewards.shortcuts import gold_completion
from grpo_recipes.training.context import StageContext


class _Clock(TrainerCallback):
    """Lets the rate fall to zero over the time, as our own stage's does over its steps."""

    def __init__(self, seconds: float) -> None:
        self._seconds, self._started, self.elapsed = seconds, 0.0, 0.0

    def on_train_begin(self, *_: Any, **__: Any) -> None:
        self._started = time.perf_counter()

    def on_pre_optimizer_step(self, args: Any, *_: Any, optimizer: Any, **__: Any) -> None:
        for group in optimizer.param_groups:
            group["lr"] = args.learning_rate * (1 - self.elapsed / self._seconds)

    def on_step_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        self.elapsed = time.perf_counter() - self._started
        control.should_training_stop = self.elapsed >= self._seconds


class PlainSft(Stage):
    """It has the run's adapter, rate and rows for each step, on one process. Derived rows would only slow it."""

    def __init__(self, seconds: float) -> None:
        self._clock = _Clock(seconds)

    def train(self, context: StageContext) -> None:
        run, scorer = context.run, context.evaluator.scorer
        rows = []
        for row in context.rows:
            if derived_kind(row.example) or row.example.checked_only:
                continue
            completion = gold_completion(scorer, row.example, run.reward.call_syntax)
            if completion:
                rows.append({"prompt": row.prompt, "completion": completion})
        per_step = sft_batch(run, 1).rows
        per_device = min(DEFAULT_PER_DEVICE, per_step)
        arguments = SFTConfig(
            context.checkpoints,
            seed=run.seed,
            num_train_epochs=1000,
            learning_rate=run.sft["learning_rate"],
            per_device_train_batch_size=per_device,
            gradient_accumulation_steps=per_step // per_device,
            activation_checkpointing=run.trainer.get("activation_checkpointing", True),
            bf16=run.computes_in_bfloat16(loading.bfloat16_device()),
            use_cpu=not torch.cuda.is_available(),
            max_length=None,
            save_strategy="no",
            report_to="none",
        )
        trainer = SFTTrainer(
            context.load_model(),
            arguments,
            train_dataset=Dataset.from_list(rows),
            processing_class=context.tokenizer,
            callbacks=[self._clock],
        )
        trainer.train()
        context.seconds = self._clock.elapsed
        context.save_model(trainer.model)
