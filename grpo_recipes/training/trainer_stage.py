"""What the stages `sft` and `grpo` share: resuming, evaluating the live model, and saving."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Literal

import torch

from grpo_recipes.chat.prompts import encode_prompts
from grpo_recipes.config.checkpoints import saves_by_time, sft_saving
from grpo_recipes.data.families import families
from grpo_recipes.engine.loading import bfloat16_device
from grpo_recipes.engine.sharing.start_up import settle_sharing
from grpo_recipes.evaluation.answerer import ModelAnswerer
from grpo_recipes.evaluation.results import figures_of
from grpo_recipes.run.run import Run
from grpo_recipes.store import checkpoints
from grpo_recipes.store.results import Answer, value_of
from grpo_recipes.store.state import StateChanges, UpdateKept
from grpo_recipes.store.status import Status
from grpo_recipes.store.steps import StepLog
from grpo_recipes.system import ranks
from grpo_recipes.system.signals import Interrupted, RewardsDown, defer_signals
from grpo_recipes.training.callback import NothingToTrain, StepCallback, WeightsSpoiled
from grpo_recipes.training.checkpointing import CheckpointTimer, rewind_to_checkpoint, seal_and_prune
from grpo_recipes.training.context import StageContext
from grpo_recipes.training.resumable import NonFinite, ResumableTrainer
from grpo_recipes.training.stage import Stage
from grpo_recipes.training.update_kept import sample_start, share_kept_in_bfloat16

_LEAST_KEPT_IN_SAVED_WEIGHTS = 0.9


class TrainerStage(Stage):
    """`name` is the stage's in every method, and `section` has its settings."""

    answers_live = True
    least_kept_without_a_warning = 0.5
    name: str
    section: str

    def problems(self, run: Run, name: str) -> Iterator[str]:
        if name != self.name:
            kind = self.name.upper()
            yield f"method.stages.{name}: a run has one {kind} stage, and its name is {self.name}. Rename it."

    def build_trainer(self, context: StageContext) -> ResumableTrainer:
        raise NotImplementedError

    def train(self, context: StageContext) -> str | None:
        run, status, log = context.run, context.status, context.log
        checkpoint = rewind_to_checkpoint(run.folder, log, status)
        trainer = self.build_trainer(context)
        context.answerer, context.release = lambda: _live_answerer(trainer, context), trainer.release
        start = sample_start(trainer.model)
        fields = sft_saving(run) if self.section == "sft" else run.trainer
        timer = CheckpointTimer(run) if saves_by_time(fields) else None
        answers: dict[int, list[Answer]] = {}

        def evaluate() -> dict[str, float]:
            # The stage ends with the weights of its best step or of its last.
            for step in answers.keys() - {callback.best_step()}:
                del answers[step]
            return _held_out(trainer, context, answers)

        callback = StepCallback(context, lambda: _start(trainer, context), evaluate, timer)
        trainer.add_callback(callback)

        def seal(step: int) -> None:
            seal_and_prune(run.folder, log, step, trainer.checkpoints_kept, callback.best_step())
            status.note_steps(log, checkpoint=step)

        trainer.on_saved = seal
        advice = f"Lower {self.section}.learning_rate" + ("." if log.prefix else ", or check the rewards' scale.")
        try:
            trainer.train(resume_from_checkpoint=checkpoint and str(checkpoint))
        except NothingToTrain:
            pass
        except NonFinite as error:
            step = trainer.state.global_step
            callback.guard_reason = f"non-finite {error}; the weights are those of step {step}. {advice}"
        except RewardsDown:
            if trainer.state.global_step:
                trainer.save_checkpoint()  # The step that could not be scored has changed nothing.
            raise
        except WeightsSpoiled:
            spoiled = f"non-finite gradient at step {trainer.state.global_step}"
            return f"{spoiled}. Its weights were not saved over earlier ones. {advice}"
        if callback.interrupted_by:
            raise Interrupted(callback.interrupted_by)

        status.update(phase="saving")
        if trainer.state.global_step and (callback.guard_reason or trainer.args.save_strategy != "no"):
            trainer.save_checkpoint()
        context.best_step = _go_back_to(callback.best_step(), trainer, log, status)
        context.watched = answers.get(context.best_step or trainer.state.global_step, ())
        context.seconds = sum(logs.get("step_time", 0) for logs in trainer.state.log_history)
        self._save_model(trainer, context, share_kept_in_bfloat16(trainer.model, start))
        if ranks.rank() == 0:
            # TRL's frozen copy of a continued adapter, and a pickle of the arguments, are no part of the model.
            shutil.rmtree(context.output / "ref", ignore_errors=True)
            (context.output / "training_args.bin").unlink(missing_ok=True)
        return callback.guard_reason

    def _save_model(self, trainer: ResumableTrainer, context: StageContext, kept: float | None) -> None:
        """`kept` is the share of the stage's update that bfloat16 keeps."""
        run, status = context.run, context.status
        in_bfloat16 = any(w.dtype == torch.bfloat16 for w in trainer.model.parameters() if w.requires_grad)
        loses_too_much = kept is not None and kept < _LEAST_KEPT_IN_SAVED_WEIGHTS
        wanted = run.strategy.saved_dtype
        wants_float32 = wanted == "float32" or (wanted == "auto" and loses_too_much)
        if in_bfloat16 and trainer.is_deepspeed_enabled and wants_float32:
            trainer.save_in_float32(context.output)
            in_bfloat16 = False
        else:
            trainer.save_model(str(context.output))
        if kept is None or not status.writes:
            return
        measured = UpdateKept(saved=kept if in_bfloat16 else 1.0, in_bfloat16=kept)
        status.update(update_kept=run.folder.read_state().get("update_kept", {}) | {self.name: measured})
        if kept < self.least_kept_without_a_warning and run.computes_in_bfloat16(bfloat16_device()):
            status.warn(
                f"bfloat16, in which the model is evaluated and usually served, keeps only {kept:.0%} of the update "
                f"of the stage {self.name}. Raise {self.section}.learning_rate, or train for longer."
            )


def _start(trainer: ResumableTrainer, context: StageContext) -> None:
    """Only now has the trainer wrapped and sharded the model."""
    run, status = context.run, context.status
    status.update(**_how_it_runs(trainer))
    prompt = encode_prompts(context.tokenizer, [context.rows[0].prompt])[0]
    unwrapped = trainer.transformers_model(trainer.model)
    trainer.micro_batch_limit = settle_sharing(run, context.state["data"], status, trainer.model, unwrapped, prompt)
    context.evaluate_baseline()
    defer_signals()


@contextmanager
def _live_answerer(trainer: ResumableTrainer, context: StageContext) -> Iterator[ModelAnswerer]:
    with trainer.model_for_generation() as model:
        yield ModelAnswerer(context.run, model.eval(), context.tokenizer, trainer.generation_limit)


def _held_out(trainer: ResumableTrainer, context: StageContext, by_step: dict[int, list[Answer]]) -> dict[str, float]:
    """Leaves the answers in `by_step`."""
    rows = context.evaluator.watched
    context.status.update(phase="evaluating")
    try:
        with _live_answerer(trainer, context) as answerer:
            answers = by_step[trainer.state.global_step] = context.evaluator.answer(answerer, rows)
    except Interrupted:
        return {}  # The step is saved first, and the signal heeded then.
    finally:
        trainer.model.train()
        context.status.update(phase=context.training_phase)
    figures = figures_of(answers, families([row.example for row in rows]), context.evaluator.by_reward)
    name = "reward" if context.evaluator.by_reward else "accuracy"
    return {f"eval/{name}": value_of(figures), "eval/low": figures["low"], "eval/high": figures["high"]}


def _go_back_to(step: int | None, trainer: ResumableTrainer, log: StepLog, status: Status) -> int | None:
    if step and step != trainer.state.global_step:
        if not any(ranks.gather(checkpoints.is_sealed(checkpoints.at_step(log.checkpoints, step)))):
            status.warn(f"the checkpoint of the best step, {step}, is lost, so the model is that of the last step.")
            return None
        trainer.load_weights(step)
    return step


def _how_it_runs(trainer: ResumableTrainer) -> StateChanges:
    """Read off the live model, not off the settings."""
    weights = list(trainer.model.parameters())
    distributed: Literal["none", "ddp", "zero2", "zero3"] = "none"
    if all(hasattr(weight, "ds_tensor") for weight in weights):
        distributed = "zero3"
    elif trainer.is_deepspeed_enabled:
        distributed = "zero2"
    elif ranks.world_size() > 1:
        distributed = "ddp"
    return {
        "distributed": distributed,
        "dtype": str(trainer.model.dtype).removeprefix("torch."),
        "weights": {
            "total": sum(getattr(weight, "ds_numel", weight.numel()) for weight in weights),
            "trainable": sum(getattr(w, "ds_numel", w.numel()) for w in weights if w.requires_grad),
            "per_process": sum(getattr(weight, "ds_tensor", weight).numel() for weight in weights),
        },
    }
