"""Works out everything about a run that needs no weights, and finds every reason why it cannot work."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, TypeVar

from grpo_recipes.backends.base import backend_of
from grpo_recipes.config.batch import BatchLayout, derive_batch
from grpo_recipes.config.trl_fields import checked_sft_fields, checked_trainer_fields
from grpo_recipes.core.errors import InputError, first_line
from grpo_recipes.core.example import Collection
from grpo_recipes.core.hardware import Hardware, Price
from grpo_recipes.data.prepare import PreparedData, prepare_data, stored_data
from grpo_recipes.engine.choice import engine_of
from grpo_recipes.engine.shape import Shape, model_shape
from grpo_recipes.engine.sharing.decision import Sharing, decide_from_shapes
from grpo_recipes.launch.checks import answers, features, settings, tools
from grpo_recipes.launch.checks.gold import (
    GoldCount,
    check_derived_rows,
    check_gold,
    count_gold,
    sft_work,
    unused_gold_share,
)
from grpo_recipes.launch.checks.idle import check_idle_settings
from grpo_recipes.launch.checks.model_files import check_model_files
from grpo_recipes.launch.checks.resources import check_resources
from grpo_recipes.launch.code_digests import check_code
from grpo_recipes.launch.estimate.automatic import grpo_steps, settle_automatic
from grpo_recipes.launch.estimate.better import better_choices
from grpo_recipes.launch.estimate.duration import Duration, check_time_limit, estimate_duration
from grpo_recipes.launch.estimate.memory import Estimate, estimate, with_larger_micro_batches
from grpo_recipes.launch.estimate.workload import Workload
from grpo_recipes.launch.findings import Findings
from grpo_recipes.launch.stored import Stored, rows_settings
from grpo_recipes.rewards.tool_call.expected import is_calls
from grpo_recipes.run.chat_style import check_style, settle_style
from grpo_recipes.run.models import ModelSource, find_model
from grpo_recipes.run.run import Run
from grpo_recipes.run.training_history import trained_on
from grpo_recipes.store.folder import RunFolder
from grpo_recipes.store.state import Task
from grpo_recipes.store.steps import StepLog

T = TypeVar("T")
# Rendering and tokenizing take about a millisecond for each row, and `check` should not take many minutes.
_MEASURED_ROWS = 10_000


@dataclass(frozen=True)
class Plan:
    run: Run
    task: Task
    hardware: Hardware
    model: ModelSource
    baseline: ModelSource | None
    shape: Shape
    data: PreparedData
    gold_tokens: list[int]
    batch: BatchLayout | None
    steps: int
    sharing: Sharing
    work: Workload
    estimate: Estimate
    duration: Duration
    warnings: list[str]
    better: list[str]
    gold: GoldCount | None = None
    library_output: str = ""

    def steps_of(self, log: StepLog) -> int:
        return self.steps if log.stage == "grpo" else self.work.sft.steps if self.work.sft else 0


def check_settings(run: Run, task: Task) -> None:
    """The checks that need neither the model nor the data."""
    found = Findings(run)
    _from_settings(run, task, found)
    found.refuse()


def make_plan(run: Run, task: Task, known: dict[str, Any], stored: Stored | None, is_launched: bool) -> Plan:
    """`known` keeps rows and prepared data from one plan of a sweep to the next."""
    found, trains = Findings(run), task == "train"
    attempt, check = found.attempt, found.check
    run, hardware = _from_settings(run, task, found)
    model = attempt(stored.model_for if stored and trains else _find_model, run)
    check(check_code, run if trains and stored and stored.folder.has_progress() else None)
    baseline = None if trains else attempt(_find_baseline, run, model)
    config = attempt(_model_config, model, run)
    shape = attempt(model_shape, run, config)
    tokenizer = attempt(ModelSource.load_tokenizer, model, run)
    run = attempt(settle_style, run, tokenizer) or run
    check(check_style, run, tokenizer)
    if stored and stored.has_rows_for(run):
        data = attempt(stored_data, stored.folder, tokenizer, trains)
        check(answers.check_rewards, run, data and (data.examples or None))
    else:
        seen = set[str]().union(*map(trained_on, filter(None, (model, baseline))))
        same_rows = stored and rows_settings(run) == rows_settings(stored.run)
        text = stored.state["data"]["tools_text"] if stored and same_rows else None
        measured_rows = (
            None if is_launched or stored else _MEASURED_ROWS + (run.eval.size or 0) + (run.eval.validation_size or 0)
        )
        data = _prepare(run, trains, tokenizer, seen, text, known, found, measured_rows)
    if data is None:
        found.refuse()

    gold_tokens, test_rows = attempt(answers.gold_lengths, run, data.splits, tokenizer), len(data.splits["test"])
    has_tools = any(example.tools or is_calls(example.answer) for example in data.examples)
    check(check_idle_settings, run, task, bool(model and model.adapter), has_tools)
    check(check_model_files, run, model if shape else None, tokenizer, data.splits, trains)
    check(check_model_files, run, baseline, attempt(ModelSource.load_tokenizer, baseline, run), data.splits, False)
    check(tools.check_episodes, run, data.examples)
    check(answers.check_gold_lengths, run, gold_tokens)
    check(answers.check_test_size, data.splits["test"])
    if not trains and not test_rows:
        found.problems.append("eval.size=0 leaves nothing to evaluate. Set it to 1 or more.")
    lengths = data.mean_prompt_tokens, data.longest_prompt_tokens
    check(settings.check_context, run, config, data.longest_prompt_tokens)
    sharing = attempt(decide_from_shapes, run, config, *lengths)
    training_rows = data.splits["train"] if trains else None
    check(check_derived_rows, run, training_rows)
    gold = attempt(count_gold, run, training_rows, tokenizer)
    held_out = test_rows, len(data.splits["validation"])
    work = attempt(Workload, shape, hardware, data.prompt_tokens, *held_out, bool(sharing and sharing.enabled), 0)
    batch = None
    if trains and work:
        rows = len(data.splits["train"])
        rows_for_all = gold.usable if gold and "sft" in run.method.stages else rows
        run = attempt(settle_automatic, run, _with_training(run, work, rows, gold), rows, rows_for_all) or run
        work = _with_training(run, work, rows, gold)
        batch = attempt(derive_batch, run.batch, run.group_size, hardware.world_size)
    check(check_gold, run, gold, hardware)
    work = attempt(with_larger_micro_batches, run, work if batch else None) or work
    needs = attempt(estimate, run, work if batch or not trains else None)
    check(check_resources, run, work, needs)
    found.refuse()
    duration = estimate_duration(run, work, backend_of(run).runs_here, has_baseline=trains or bool(baseline))
    check(check_time_limit, duration, hardware)
    better = []
    if trains and not stored:
        better = list(better_choices(run, work, unused_gold_share(run, data.splits["train"], tokenizer)))
    return Plan(
        run=run,
        task=task,
        hardware=hardware,
        model=model,
        baseline=baseline,
        shape=shape,
        data=data,
        gold_tokens=gold_tokens,
        batch=batch,
        steps=work.steps,
        sharing=sharing,
        work=work,
        estimate=needs,
        duration=duration,
        warnings=found.warnings,
        better=better,
        gold=gold,
    )


def prepare_rows(run: Run, collection: Collection) -> PreparedData:
    """The splits that a new run would have, without the checks."""
    model = _find_model(run)
    tokenizer = model.load_tokenizer(run)
    run = settle_style(run, tokenizer)
    return prepare_data(run, collection, tokenizer, trained_on(model), True, run.load_test_examples())


def _prepare(
    run: Run,
    trains: bool,
    tokenizer: Any,
    seen: set[str],
    text: str | None,
    known: dict[str, Any],
    found: Findings,
    measured_rows: int | None,
) -> PreparedData:
    def once(step: Callable[..., T], *inputs: object) -> Callable[..., T]:
        key = repr(inputs)
        return lambda *given: known[key] if key in known else known.setdefault(key, step(*given))

    # With a test set of its own, evaluation needs no other data.
    tests = found.attempt(once(run.load_test_examples, "test", run.eval.dataset, run.tools, run.reward_needs))
    needs_rows = trains or not run.eval.dataset or run.eval.validation_size or run.origin.sweep or run.eval.keep_best
    load = once(run.load_examples, run.dataset, run.tools, run.reward_needs)
    collection = found.attempt(load) if needs_rows else Collection([], [])
    for dataset, source in ((run.dataset, collection), (run.eval.dataset, tests)):
        found.warnings += source.warnings if source else []
        examples = (source and source.examples) or None
        found.check(answers.check_rewards, run, examples)
        found.check(once(answers.check_tests, "tests", dataset, run.reward, run.tools), run, examples)
    prepare = once(
        lambda rows, words: prepare_data(run, rows, words, seen, trains, tests, text, measured_rows),
        *(run.model, run.batch.prompts_per_step, rows_settings(run), text),
    )
    return found.attempt(prepare, None if run.eval.dataset and not tests else collection, tokenizer)


def _from_settings(run: Run, task: Task, found: Findings) -> tuple[Run, Hardware]:
    if trainer := found.attempt(checked_trainer_fields, run.trainer, engine_of(run).trainer_defaults()):
        run = Run.from_settings(run.to_settings() | {"trainer": trainer})
    if sft := found.attempt(checked_sft_fields, run.sft):
        run = Run.from_settings(run.to_settings() | {"sft": sft})
    hardware = found.attempt(_hardware, run)
    if run.eval.endpoint:
        found.problems.append("eval.endpoint is for the verb `eval`. Write: eval [RUN] eval.endpoint=URL")
    found.check(tools.check_tools, run)
    found.check(features.check_low_bits, run, task == "train")
    if task == "eval":
        return run, hardware
    found.check(engine_of(run).check, hardware, backend_of(run).runs_here)
    found.check(features.check_stages, run)
    found.check(settings.check_combinations, run)
    found.check(settings.check_hardware, run, hardware)
    if run.batch.prompts_per_step != "auto":
        found.attempt(derive_batch, run.batch, run.group_size, hardware and hardware.world_size)
    return run, hardware


def _hardware(run: Run) -> Hardware:
    hardware = backend_of(run).hardware(run)
    if run.backend.price_per_hour is not None:
        hardware = replace(hardware, price=Price(run.backend.price_per_hour, "backend.price_per_hour"))
    return (
        replace(hardware, memory_gb=run.backend.gpu_memory_gb) if hardware.gpu and not hardware.memory_gb else hardware
    )


def _find_model(run: Run) -> ModelSource:
    return find_model(run.model.id, run.model.revision)


def _find_baseline(run: Run, model: ModelSource) -> ModelSource | None:
    """The result of a run is compared with the model that the run started from."""
    if run.eval.baseline:
        return find_model(run.eval.baseline, None, "eval.baseline")
    if model.earlier_runs:
        return ModelSource(**RunFolder(Path(model.earlier_runs[0])).read_state()["model"])
    return None


def _model_config(model: ModelSource, run: Run) -> Any:
    try:
        return model.load_config(run.trusts_remote_code)
    except (OSError, ValueError) as error:
        raise InputError(f"model.id={run.model.id}: transformers cannot read it ({first_line(error)}).") from error


def _with_training(run: Run, work: Workload, rows: int, gold: GoldCount | None) -> Workload:
    sft = sft_work(run, gold, work.hardware) if gold else None
    return replace(work, steps=_steps(run, rows), sft=sft)


def _steps(run: Run, rows: int) -> int:
    if "sft" in run.method.stages and "grpo" not in run.method.stages:
        return 0
    return grpo_steps(run, rows)
