"""What a stage is given."""

import gc
import time
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from accelerate.state import AcceleratorState
from peft import get_peft_model
from transformers import set_seed
from transformers.integrations.deepspeed import unset_hf_deepspeed_config

from grpo_recipes.core.example import RenderedExample
from grpo_recipes.engine.loading import load_model, lora_config, merge_adapter
from grpo_recipes.evaluation.answerer import ModelAnswerer
from grpo_recipes.evaluation.evaluator import Evaluator
from grpo_recipes.evaluation.prompted import Prompted
from grpo_recipes.evaluation.saved_model import answer_with, load_answerer
from grpo_recipes.run.models import ModelSource
from grpo_recipes.run.run import Run
from grpo_recipes.store.files import read_lines
from grpo_recipes.store.results import Answer
from grpo_recipes.store.state import RunState
from grpo_recipes.store.status import Status
from grpo_recipes.store.steps import StepLog
from grpo_recipes.system import ranks
from grpo_recipes.system.signals import defer_signals, raise_if_interrupted
from grpo_recipes.training.examples import choose_examples
from grpo_recipes.training.gold import GoldAnswers


@dataclass
class StageContext:
    """docs/extending.md lists the members that a stage from outside may rely on."""

    run: Run
    state: RunState
    status: Status
    evaluator: Evaluator
    source: ModelSource
    log: StepLog
    output: Path
    answerer: Callable[[], AbstractContextManager[ModelAnswerer]] | None = None
    # Frees what the stage still holds on the device, once its model is saved and evaluated.
    release: Callable[[], None] = lambda: None
    best_step: int | None = None
    # What the stage's final weights have already answered to the watched rows.
    watched: Sequence[Answer] = ()
    # For a stage that knows how long it has trained over all its attempts.
    seconds: float | None = None
    # What the baseline `prompted` took, which no later evaluation repeats.
    prompted_seconds: float = 0.0

    @property
    def checkpoints(self) -> Path:
        """The stage's own folder. It outlives a stop, a crash and a remote job."""
        return self.run.folder.checkpoints / self.log.stage

    @property
    def training_phase(self) -> str:
        if len(self.run.method.stages) == 1 and self.answerer:
            return "training"
        return f"training the stage {self.log.stage}"

    @cached_property
    def rows(self) -> list[RenderedExample]:
        return self.run.folder.read_split("train")

    @cached_property
    def tokenizer(self) -> Any:
        return self.source.load_tokenizer(self.run)

    @cached_property
    def gold(self) -> GoldAnswers:
        return GoldAnswers(self.run, self.rows, self.tokenizer, self.evaluator.scorer)

    @cached_property
    def trainable_source(self) -> ModelSource:
        needs_merge = self.source.adapter and not self.run.strategy.lora
        return merge_adapter(self.run, self.source) if needs_merge else self.source

    def load_model(self) -> Any:
        """With an adapter to train, if the strategy has LoRA."""
        source = self.trainable_source
        set_seed(self.run.seed)
        model = load_model(self.run, source, self.tokenizer, trainable=True)
        adapter = lora_config(self.run, source)
        return get_peft_model(model, adapter) if adapter else model

    def save_model(self, model: Any) -> None:
        if ranks.keeps_disk():
            model.save_pretrained(self.output)
            self.tokenizer.save_pretrained(self.output)

    def stop_if_asked(self) -> None:
        """From the first call on, a signal waits for the next call. All ranks call this together."""
        defer_signals()
        raise_if_interrupted()

    def answer(self, phase: str, source: ModelSource) -> list[Answer]:
        """By the live model if there is one, and else by `source`."""
        self.status.update(phase=phase)
        if not self.answerer:
            return answer_with(source, self.run, self.state["data"], self.evaluator, self.status)
        evaluator, watched = self.evaluator, self.watched
        with self.answerer() as answerer:
            if self.run.eval.every_steps and not watched:
                # A resume has lost them. In the same batches as then, they round alike.
                watched = evaluator.answer(answerer, evaluator.watched)
            return evaluator.answer(answerer, evaluator.rows, self.run.eval.samples, watched)

    def evaluate_baseline(self) -> None:
        """Once for the run, so a resume and later stages find it done."""
        folder, evaluator = self.run.folder, self.evaluator
        if not evaluator.rows or ranks.gather(folder.baseline.exists())[0]:
            return
        start = ModelSource(**self.state["model"])
        prompted = self._choose_examples(start)
        shared = ranks.gather(read_lines(folder.shared_baseline))[0]
        answers = evaluator.judge_again(shared) if shared else []
        with_examples = prompted.judge_again(evaluator, shared) if prompted else []
        if not answers or (prompted and not with_examples):
            self.status.update(phase="evaluating before training")
            with self._answerer_of(start) as answerer:
                answers = answers or evaluator.answer(answerer, evaluator.rows, self.run.eval.samples)
                if prompted:
                    self.status.update(phase="evaluating with examples in the prompt")
                    started = time.perf_counter()
                    with_examples = prompted.answer(evaluator, answerer)
                    self.prompted_seconds = time.perf_counter() - started
        # They travel with the baseline, so whatever keeps or shares that does the same for them.
        for number, answer in enumerate(with_examples):
            answers[number] = answers[number] | {"prompted": answer}
        self.status.save_baseline(answers)

    def _choose_examples(self, start: ModelSource) -> Prompted | None:
        if self.run.eval.prompted_examples == 0:
            return None
        splits = {"train": self.rows, "test": self.evaluator.held_out["test"]}
        config = start.load_config(self.run.trusts_remote_code)
        text, scorer = self.state["data"]["tools_text"], self.evaluator.scorer
        return choose_examples(self.run, splits, self.tokenizer, text, config, scorer)

    def _answerer_of(self, source: ModelSource) -> AbstractContextManager[ModelAnswerer]:
        if self.answerer:
            return self.answerer()
        return nullcontext(load_answerer(source, self.run, self.state["data"], self.evaluator, self.status)[0])


def forget_trainers() -> None:
    unset_hf_deepspeed_config()
    AcceleratorState._reset_state(reset_partial_state=True)
    gc.collect()
