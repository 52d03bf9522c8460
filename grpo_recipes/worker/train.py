"""The task `train`: evaluate, train, save, evaluate."""

import shutil
from typing import Any

from grpo_recipes.core import ranks
from grpo_recipes.core.example import RenderedExample
from grpo_recipes.core.signals import Interrupted, defer_signals
from grpo_recipes.data.prompts import encode_prompts
from grpo_recipes.engine.sharing.start_up import settle_sharing
from grpo_recipes.evaluation.evaluator import Evaluator
from grpo_recipes.evaluation.results import Answer, accuracy_of, write_results
from grpo_recipes.run.models import ModelSource
from grpo_recipes.run.run import Run
from grpo_recipes.store import checkpoints
from grpo_recipes.store.files import read_lines, sync
from grpo_recipes.store.folder import RunFolder
from grpo_recipes.store.status import Status
from grpo_recipes.training.build import build_trainer
from grpo_recipes.training.callback import NothingToTrain, StepCallback, WeightsSpoiled
from grpo_recipes.training.checkpointing import rewind_to_checkpoint
from grpo_recipes.training.trainer import NonFinite, SharingTrainer
from grpo_recipes.training.trl_contract import check_trl

_NON_FINITE_ADVICE = "Lower trainer.learning_rate, or check the rewards' scale."


def train(run: Run, state: dict[str, Any], status: Status) -> str | None:
    """Returns the reason if a guard stopped the run."""
    folder, scorer = run.folder, run.build_scorer()
    check_trl(sharing=run.share_prompts is not False)
    checkpoint = rewind_to_checkpoint(folder, status)
    rows, evaluator = folder.read_split("train"), Evaluator(run, scorer)
    trainer = build_trainer(run, ModelSource(**state["model"]), rows, scorer, state["max_steps"])
    tokenizer = trainer.processing_class

    def answers(phase: str, chosen: list[RenderedExample] | None = None) -> list[Answer]:
        status.update(phase=phase)
        with trainer.model_for_generation() as model:
            return evaluator.answer(model.eval(), tokenizer, trainer.generation_limit, chosen)

    def held_out_metrics() -> dict[str, float]:
        try:
            figures = accuracy_of(answers("evaluating", evaluator.watched))
        except Interrupted:
            return {}  # The step is saved first, and the signal heeded then.
        finally:
            trainer.model.train()
            status.update(phase="training")
        return {f"eval/{name}": figures[name] for name in ("accuracy", "low", "high")}

    def before_first_step() -> None:
        # Only now has the trainer wrapped and sharded the model.
        status.update(**_how_it_runs(trainer))
        prompt = encode_prompts(tokenizer, [rows[0].prompt])[0]
        unwrapped = trainer.transformers_model(trainer.model)
        with trainer.accelerator.autocast():
            trainer.micro_batch_limit = settle_sharing(run, state["data"], status, trainer.model, unwrapped, prompt)
        if evaluator.rows and not ranks.gather(folder.baseline.exists())[0]:
            shared = ranks.gather(read_lines(folder.shared_baseline))[0]
            status.save_baseline(evaluator.judge_again(shared) if shared else answers("evaluating before training"))
        defer_signals()

    callback = StepCallback(run, status, before_first_step, held_out_metrics)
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
        step = trainer.state.global_step
        return f"non-finite gradient at step {step}. Its weights were not saved over earlier ones. {_NON_FINITE_ADVICE}"
    if callback.interrupted_by:
        raise Interrupted(callback.interrupted_by)

    status.update(phase="saving")
    if trainer.state.global_step and (callback.guard_reason or trainer.args.save_strategy != "no"):
        trainer.save_checkpoint()
    best_step = _go_back_to(callback.best_step(), trainer, folder, status)
    _save_model(trainer, folder)
    status.update(model_saved=True)
    if evaluator.rows:
        after = answers("evaluating after training")
        if status.writes:
            write_results(folder, evaluator.held_out, read_lines(folder.baseline), after, best_step)
    return callback.guard_reason


def _go_back_to(step: int | None, trainer: SharingTrainer, folder: RunFolder, status: Status) -> int | None:
    if step and step != trainer.state.global_step:
        if not all(ranks.gather(checkpoints.is_sealed(checkpoints.at_step(folder.checkpoints, step)))):
            status.warn(f"the checkpoint of the best step, {step}, is lost, so the model is that of the last step.")
            return None
        trainer.load_weights(step)
    return step


def _how_it_runs(trainer: SharingTrainer) -> dict[str, Any]:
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


def _save_model(trainer: SharingTrainer, folder: RunFolder) -> None:
    partial = folder.path / ".model.partial"
    if ranks.rank() == 0:
        shutil.rmtree(partial, ignore_errors=True)
    trainer.save_model(str(partial))
    if ranks.rank() == 0:
        # TRL's frozen copy of a continued adapter, and a pickle of the arguments, are no part of the model.
        shutil.rmtree(partial / "ref", ignore_errors=True)
        (partial / "training_args.bin").unlink(missing_ok=True)
        for file in partial.iterdir():
            sync(file)
        shutil.rmtree(folder.model, ignore_errors=True)
        partial.rename(folder.model)
    ranks.barrier()
