"""The stage `grpo`."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager

from grpo_recipes.core import ranks
from grpo_recipes.core.signals import Interrupted, defer_signals
from grpo_recipes.data.families import families
from grpo_recipes.data.prompts import encode_prompts
from grpo_recipes.engine.sharing.start_up import settle_sharing
from grpo_recipes.evaluation.answerer import ModelAnswerer
from grpo_recipes.evaluation.evaluator import Answerer
from grpo_recipes.evaluation.results import accuracy_of
from grpo_recipes.run.run import Run
from grpo_recipes.store import checkpoints
from grpo_recipes.store.folder import RunFolder
from grpo_recipes.store.state import StateChanges
from grpo_recipes.store.status import Status
from grpo_recipes.training.build import build_trainer
from grpo_recipes.training.callback import NothingToTrain, StepCallback, WeightsSpoiled
from grpo_recipes.training.checkpointing import rewind_to_checkpoint
from grpo_recipes.training.context import StageContext
from grpo_recipes.training.stage import Stage
from grpo_recipes.training.trainer import NonFinite, SharingTrainer
from grpo_recipes.training.trl_contract import trl_problems

_NON_FINITE_ADVICE = "Lower trainer.learning_rate, or check the rewards' scale."


class Grpo(Stage):
    """Its settings are `trainer.*`. It keeps metrics.jsonl, and its checkpoints lie directly in checkpoints/."""

    answers_live = True

    def problems(self, run: Run, name: str) -> Iterator[str]:
        if name != "grpo":
            yield f"method.stages.{name}: a run has one GRPO stage, and its name is grpo. Rename it."
        yield from trl_problems()

    def build_trainer(self, context: StageContext) -> SharingTrainer:
        return build_trainer(context)

    def train(self, context: StageContext) -> str | None:
        run, status, folder = context.run, context.status, context.run.folder
        checkpoint = rewind_to_checkpoint(folder, status)
        trainer = self.build_trainer(context)
        context.answerer = lambda: _live_answerer(trainer, context)
        callback = StepCallback(run, status, lambda: _start(trainer, context), lambda: _held_out(trainer, context))
        trainer.add_callback(callback)
        trainer.best_step = callback.best_step
        trainer.on_sealed = status.note_checkpoint
        try:
            trainer.train(resume_from_checkpoint=checkpoint and str(checkpoint))
        except NothingToTrain:
            pass
        except NonFinite as error:
            step = trainer.state.global_step
            callback.guard_reason = f"non-finite {error}; the weights are those of step {step}. {_NON_FINITE_ADVICE}"
        except WeightsSpoiled:
            spoiled = f"non-finite gradient at step {trainer.state.global_step}"
            return f"{spoiled}. Its weights were not saved over earlier ones. {_NON_FINITE_ADVICE}"
        if callback.interrupted_by:
            raise Interrupted(callback.interrupted_by)

        status.update(phase="saving")
        if trainer.state.global_step and (callback.guard_reason or trainer.args.save_strategy != "no"):
            trainer.save_checkpoint()
        context.best_step = _go_back_to(callback.best_step(), trainer, folder, status)
        context.seconds = sum(logs.get("step_time", 0) for logs in trainer.state.log_history)
        trainer.save_model(str(context.output))
        if ranks.rank() == 0:
            # TRL's frozen copy of a continued adapter, and a pickle of the arguments, are no part of the model.
            shutil.rmtree(context.output / "ref", ignore_errors=True)
            (context.output / "training_args.bin").unlink(missing_ok=True)
        return callback.guard_reason


def _start(trainer: SharingTrainer, context: StageContext) -> None:
    """Only now has the trainer wrapped and sharded the model."""
    run, status = context.run, context.status
    status.update(**_how_it_runs(trainer))
    prompt = encode_prompts(context.tokenizer, [context.rows[0].prompt])[0]
    unwrapped = trainer.transformers_model(trainer.model)
    trainer.micro_batch_limit = settle_sharing(run, context.state["data"], status, trainer.model, unwrapped, prompt)
    context.evaluate_baseline()
    defer_signals()


@contextmanager
def _live_answerer(trainer: SharingTrainer, context: StageContext) -> Iterator[Answerer]:
    with trainer.model_for_generation() as model:
        yield ModelAnswerer(context.run, model.eval(), context.tokenizer, trainer.generation_limit)


def _held_out(trainer: SharingTrainer, context: StageContext) -> dict[str, float]:
    rows = context.evaluator.watched
    try:
        answers = context.answer("evaluating", context.source, rows)
    except Interrupted:
        return {}  # The step is saved first, and the signal heeded then.
    finally:
        trainer.model.train()
        context.status.update(phase="training")
    figures = accuracy_of(answers, families([row.example for row in rows]))
    return {"eval/accuracy": figures["accuracy"], "eval/low": figures["low"], "eval/high": figures["high"]}


def _go_back_to(step: int | None, trainer: SharingTrainer, folder: RunFolder, status: Status) -> int | None:
    if step and step != trainer.state.global_step:
        if not any(ranks.gather(checkpoints.is_sealed(checkpoints.at_step(folder.checkpoints, step)))):
            status.warn(f"the checkpoint of the best step, {step}, is lost, so the model is that of the last step.")
            return None
        trainer.load_weights(step)
    return step


def _how_it_runs(trainer: SharingTrainer) -> StateChanges:
    """Read off the live model, not off the settings."""
    weights = list(trainer.model.parameters())
    sharded = all(hasattr(weight, "ds_tensor") for weight in weights)
    return {
        "distributed": "zero3" if sharded else "ddp" if ranks.world_size() > 1 else "none",
        "dtype": str(trainer.model.dtype).removeprefix("torch."),
        "weights": {
            "total": sum(getattr(weight, "ds_numel", weight.numel()) for weight in weights),
            "trainable": sum(getattr(w, "ds_numel", w.numel()) for w in weights if w.requires_grad),
            "per_process": sum(getattr(weight, "ds_tensor", weight).numel() for weight in weights),
        },
    }
