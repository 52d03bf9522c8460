"""The task `train`: evaluate the model, then for each stage train, save and evaluate."""

import shutil
import time
from dataclasses import asdict, dataclass, replace
from pathlib import Path

from grpo_recipes.core import ranks
from grpo_recipes.core.errors import InputError
from grpo_recipes.core.host import temporary_environment
from grpo_recipes.data.families import families
from grpo_recipes.evaluation.evaluator import Evaluator
from grpo_recipes.evaluation.results import accuracy_of, write_results
from grpo_recipes.run.models import ModelSource
from grpo_recipes.run.run import Run
from grpo_recipes.store import checkpoints
from grpo_recipes.store.files import read_json, read_lines, sync, write_json
from grpo_recipes.store.results import Answer, StageResult
from grpo_recipes.store.state import RunState
from grpo_recipes.store.status import Status
from grpo_recipes.training.context import StageContext, forget_trainers
from grpo_recipes.training.stage import Stage, build_stages

_OUTCOME = "outcome.json"


@dataclass
class Outcome:
    answers: list[Answer]
    seconds: float
    best_step: int | None = None


def train(run: Run, state: RunState, status: Status) -> str | None:
    """Returns the reason if a stage stopped the run."""
    folder, stages, evaluator = run.folder, build_stages(run), Evaluator(run, run.build_scorer())
    source, outcomes, reason = ModelSource(**state["model"]), dict[str, Outcome](), None
    for name, stage in stages.items():
        own, is_last = folder.checkpoints / name, len(outcomes) == len(stages) - 1
        context = StageContext(run, state, status, evaluator, source, own, folder.path / ".model.partial")
        if outcomes or not stage.answers_live:
            context.evaluate_baseline()
        result = own / "result"
        if not is_last and all(ranks.gather(checkpoints.is_whole(result))):
            outcomes[name] = Outcome(**read_json(result / _OUTCOME))
        else:
            # transformers and accelerate keep a trainer's settings in the environment and in globals.
            with temporary_environment():
                reason, seconds = _train_stage(name, stage, context)
                if not any(ranks.gather(context.output.exists())):
                    return reason
                result = folder.model if is_last or reason else result
                outcomes[name] = _conclude_stage(context, result, seconds)
            if result == folder.model:
                break
            del context
            forget_trainers()
        source = _source_in(result, source)
        status.update(finished_stages=list(outcomes))
    if evaluator.rows and status.writes:
        last, before = [*outcomes.values()][-1], read_lines(folder.baseline)
        each = {"untrained": Outcome(before, 0), **outcomes} if len(stages) > 1 else {}
        units = families([row.example for row in evaluator.held_out["test"]])
        figures = [_figures(name, outcome, units) for name, outcome in each.items()]
        write_results(evaluator, before, last.answers, last.best_step, figures)
    return reason


def _train_stage(name: str, stage: Stage, context: StageContext) -> tuple[str | None, float]:
    if ranks.keeps_disk():
        shutil.rmtree(context.output, ignore_errors=True)
    if not stage.answers_live:
        context.checkpoints.mkdir(parents=True, exist_ok=True)
        context.status.update(phase=f"training the stage {name}")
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
        for file in context.output.iterdir():
            sync(file)
        shutil.rmtree(result, ignore_errors=True)
        result.parent.mkdir(parents=True, exist_ok=True)
        shutil.move(context.output, result)
    ranks.barrier()
    if is_final:
        context.status.update(model_saved=True)
    if not (is_final and context.answerer) and not all(ranks.gather(result.exists())):
        raise InputError(f"{result} was saved on one node only. Give the nodes a shared disk, or use one node.")
    if not context.answerer:
        forget_trainers()
    trained = _source_in(result, context.source)
    answers = context.answer("evaluating after training", trained) if context.evaluator.rows else []
    outcome = Outcome(answers, seconds, context.best_step)
    if not is_final and ranks.rank() == 0:
        write_json(result / _OUTCOME, asdict(outcome))
        checkpoints.seal(result, [checkpoints.list_files(result)])
    ranks.barrier()
    return outcome


def _source_in(result: Path, before: ModelSource) -> ModelSource:
    if (result / "adapter_config.json").exists():
        return replace(before, adapter=str(result))
    return replace(before, base=str(result), revision=None, adapter=None)


def _figures(name: str, outcome: Outcome, test_units: list[str]) -> StageResult:
    test = accuracy_of(outcome.answers[: len(test_units)], test_units)
    return StageResult(
        name=name, accuracy=test["accuracy"], low=test["low"], high=test["high"], seconds=outcome.seconds
    )
