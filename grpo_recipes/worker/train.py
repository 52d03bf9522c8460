"""The task `train`: evaluate the model, then for each stage train, save and evaluate."""

import shutil
import time
from dataclasses import asdict, replace
from pathlib import Path

from grpo_recipes.core.errors import InputError
from grpo_recipes.data.families import fingerprints
from grpo_recipes.evaluation.evaluator import Evaluator
from grpo_recipes.evaluation.results import write_results
from grpo_recipes.evaluation.stages import Outcome, best_stage, describe_stages
from grpo_recipes.run.models import ModelSource
from grpo_recipes.run.run import Run
from grpo_recipes.run.training_history import is_continued, trained_on, write_fingerprints
from grpo_recipes.store import checkpoints
from grpo_recipes.store.checkpoints import OUTCOME
from grpo_recipes.store.files import read_json, read_lines, sync, write_json
from grpo_recipes.store.folder import FINGERPRINTS, RunFolder
from grpo_recipes.store.state import RunState, models_in
from grpo_recipes.store.status import Status
from grpo_recipes.system import ranks
from grpo_recipes.system.host import temporary_environment
from grpo_recipes.training.checkpointing import copy_to_all_nodes
from grpo_recipes.training.context import StageContext, forget_trainers
from grpo_recipes.training.stage import Stage, build_stages


def train(run: Run, state: RunState, status: Status, evaluator: Evaluator) -> str | None:
    """Returns the reason if a stage stopped the run."""
    folder = run.folder
    stages = build_stages(run)
    source = ModelSource(**state["model"])
    outcomes: dict[str, Outcome] = {}
    reason = None
    start = "start" if status.writes and is_continued(source) else "untrained"
    _record_training_rows(folder, state)
    for name, stage in stages.items():
        log = folder.step_log(name)
        is_last = len(outcomes) == len(stages) - 1
        context = StageContext(run, state, status, evaluator, source, log, folder.path / ".model.partial")
        result = folder.stage_result(name)
        if not is_last and all(ranks.gather(checkpoints.is_whole(result))):
            outcomes[name] = Outcome(**read_json(result / OUTCOME))
            status.restore_history(log, result)
        else:
            if outcomes or not stage.answers_live:
                context.evaluate_baseline()
            # transformers and accelerate keep a trainer's settings in the environment and in globals.
            with temporary_environment():
                reason, seconds = _train_stage(name, stage, context)
                if not any(ranks.gather(context.output.exists())):
                    return reason
                if not ranks.shares_disk_with_rank_0():
                    # All nodes' checkpoints may be synced to one place, so the other nodes keep their copies elsewhere.
                    result = folder.path / ".stages" / name
                if is_last or reason:
                    result = folder.model
                outcomes[name] = _conclude_stage(context, result, seconds)
            if result == folder.model:
                break
            context.release()
            del context
            forget_trainers()
        source = _source_in(result, source)
        status.on_saved()
        status.update(finished_stages=list(outcomes))
    if evaluator.rows and status.writes:
        best = best_stage(evaluator, outcomes)
        last = list(outcomes)[-1]
        if best != last:
            _go_back_to(folder, best, last, outcomes[last])
        before = read_lines(folder.baseline)
        figures = describe_stages(evaluator, start, before, outcomes, best)
        write_results(evaluator, before, outcomes[best].answers, figures)
    return reason


def _record_training_rows(folder: RunFolder, state: RunState) -> None:
    """Every checkpoint and every result gets a copy. What a teacher was trained on may reach its student."""
    if ranks.keeps_disk():
        own = fingerprints(row.example for row in folder.read_split("train"))
        earlier = [trained_on(ModelSource(**model)) for model in models_in(state).values()]
        write_fingerprints(folder.data, own.union(*earlier))
    ranks.barrier()


def _go_back_to(folder: RunFolder, best: str, last: str, outcome: Outcome) -> None:
    """The last stage's model is kept beside the others, with its `outcome`."""
    partial = folder.path / ".model.partial"
    ignore = shutil.ignore_patterns(*checkpoints.NOT_THE_MODEL)
    shutil.copytree(folder.stage_result(best), partial, ignore=ignore, dirs_exist_ok=True)
    _move(folder.model, folder.stage_result(last))
    _move(partial, folder.model)
    write_json(folder.stage_result(last) / OUTCOME, asdict(outcome))


def _move(model: Path, target: Path) -> None:
    for file in model.iterdir():
        sync(file)
    shutil.rmtree(target, ignore_errors=True)
    target.parent.mkdir(parents=True, exist_ok=True)
    shutil.move(model, target)


def _train_stage(name: str, stage: Stage, context: StageContext) -> tuple[str | None, float]:
    if ranks.keeps_disk():
        shutil.rmtree(context.output, ignore_errors=True)
    if not stage.answers_live:
        context.checkpoints.mkdir(parents=True, exist_ok=True)
        context.status.update(phase=context.training_phase)
    ranks.barrier()
    started = time.perf_counter()
    reason = stage.train(context)
    ranks.barrier()
    saved = any((context.output / file).exists() for file in ("config.json", "adapter_config.json"))
    if not (reason or any(ranks.gather(saved))):
        raise InputError(f"method.stages.{name} saved no model. End its `train` with context.save_model(model).")
    return reason, context.seconds or time.perf_counter() - started


def _conclude_stage(context: StageContext, result: Path, seconds: float) -> Outcome:
    """The model is in its place before it is evaluated, so that a stop during the evaluation leaves it."""
    is_final = result == context.run.folder.model
    if ranks.keeps_disk() and context.output.exists():
        shutil.copyfile(context.run.folder.fingerprints, context.output / FINGERPRINTS)
        _move(context.output, result)
    ranks.barrier()
    if is_final:
        context.status.update(model_saved=True)
    if not (is_final and context.answerer):
        copy_to_all_nodes(result)
    if not context.answerer:
        forget_trainers()
    trained = _source_in(result, context.source)
    phase = "evaluating after training" if is_final else f"evaluating after the stage {context.log.stage}"
    answers = context.answer(phase, trained) if context.evaluator.rows else []
    outcome = Outcome(answers, seconds, context.best_step)
    if not is_final and ranks.rank() == 0:
        write_json(result / OUTCOME, asdict(outcome))
        context.run.folder.copy_history(context.log, result)
        checkpoints.seal(result, [checkpoints.list_files(result)])
    ranks.barrier()
    return outcome


def _source_in(result: Path, before: ModelSource) -> ModelSource:
    if (result / "adapter_config.json").exists():
        return replace(before, adapter=str(result))
    return replace(before, base=str(result), revision=None, adapter=None)
