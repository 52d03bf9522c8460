"""Works out everything about a run that needs no weights, and finds every reason why it cannot work."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, TypeVar

from grpo_recipes.backends.base import backend_of
from grpo_recipes.config.batch import BatchLayout, derive_batch
from grpo_recipes.config.trl_fields import checked_sft_fields, checked_trainer_fields
from grpo_recipes.core.errors import InputError, first_line
from grpo_recipes.core.example import Collection, Example
from grpo_recipes.core.hardware import Hardware, Price
from grpo_recipes.data.prepare import PreparedData, prepare_data, stored_data
from grpo_recipes.engine.choice import engine_of
from grpo_recipes.engine.shape import Shape, model_shape
from grpo_recipes.engine.sharing.decision import Sharing, decide_from_shapes
from grpo_recipes.evaluation.prompted import Prompted
from grpo_recipes.launch.checks import answers, features, settings, tools
from grpo_recipes.launch.checks.free_text import check_free_text, suggest_free_text
from grpo_recipes.launch.checks.gate import check_gate
from grpo_recipes.launch.checks.gold import (
    GoldCount,
    check_derived_rows,
    check_gold,
    count_gold,
    supervised_work,
    unused_gold_share,
)
from grpo_recipes.launch.checks.idle import check_idle_settings
from grpo_recipes.launch.checks.model_files import check_model_files
from grpo_recipes.launch.checks.personal import check_live_personal_data
from grpo_recipes.launch.checks.resources import check_resources
from grpo_recipes.launch.checks.teacher import check_teacher, teacher_shape
from grpo_recipes.launch.code_digests import check_code
from grpo_recipes.launch.estimate.automatic import grpo_steps, settle_automatic
from grpo_recipes.launch.estimate.better import better_choices
from grpo_recipes.launch.estimate.duration import Duration, check_time_limit, estimate_duration
from grpo_recipes.launch.estimate.memory import Estimate, estimate, with_larger_micro_batches
from grpo_recipes.launch.estimate.workload import SampledWork, StageWork, Workload
from grpo_recipes.launch.findings import Findings
from grpo_recipes.launch.last_run import check_last_run, earlier_rows
from grpo_recipes.launch.stored import Stored, rows_settings
from grpo_recipes.rewards.tool_call.expected import is_calls
from grpo_recipes.run.changes import with_settings
from grpo_recipes.run.chat_style import check_style, settle_style
from grpo_recipes.run.limits import check_limits, fit_limits
from grpo_recipes.run.models import ModelSource, find_model
from grpo_recipes.run.run import Run
from grpo_recipes.run.training_history import trained_on
from grpo_recipes.store.folder import RunFolder
from grpo_recipes.store.state import Task
from grpo_recipes.store.steps import StepLog
from grpo_recipes.training.examples import choose_examples
from grpo_recipes.training.gold import CHECKED_ONLY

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
    sharing: Sharing
    work: Workload
    estimate: Estimate
    duration: Duration
    warnings: list[str]
    better: list[str]
    gold: GoldCount | None = None
    prompted: Prompted | None = None
    teacher: ModelSource | None = None
    library_output: str = ""

    @property
    def steps(self) -> int:
        """Those that `trainer.max_steps` counts."""
        return self.work.sampled_steps

    def steps_of(self, log: StepLog) -> int:
        stage = self.work.stages.get(log.stage)
        return stage.steps if stage else 0


def check_settings(run: Run, task: Task) -> None:
    """The checks that need neither the model nor the data."""
    found = Findings(run)
    _from_settings(run, task, found)
    found.refuse()


def make_plan(run: Run, task: Task, known: dict[str, Any], stored: Stored | None, is_launched: bool) -> Plan:
    """`known` keeps rows and prepared data from one plan of a sweep to the next."""
    found = Findings(run)
    trains = task == "train"
    run, hardware = _from_settings(run, task, found)

    # The model.
    model = found.attempt(stored.model_for if stored and trains else _find_model, run)
    if trains and stored and stored.folder.has_progress():
        found.check(check_code, run)
    baseline = None if trains else found.attempt(_find_baseline, run, model)
    teacher = None
    if trains and run.method.distills:
        teacher = found.attempt(stored.teacher_for if stored else _find_teacher, run.teacher.model)
    config = found.attempt(_model_config, model, run)
    shape = found.attempt(model_shape, run, config)
    tokenizer = found.attempt(ModelSource.load_tokenizer, model, run)
    run = found.attempt(settle_style, run, tokenizer) or run
    found.check(check_style, run, tokenizer)

    # The rows. Nothing further can be checked without them.
    if stored and stored.has_rows_for(run):
        data = found.attempt(stored_data, stored.folder, tokenizer, trains)
        if data and data.examples:
            found.check(answers.check_rewards, run, data.examples)
            found.check(check_free_text, run, data.examples, stored.run.reward.free_text)
    else:
        seen = {request for source in (model, baseline, teacher) if source for request in trained_on(source)}
        earlier = []
        if trains and model:
            found.check(check_last_run, run, model)
            earlier = earlier_rows(run, model)
        data = _new_data(run, trains, tokenizer, seen, earlier, stored, is_launched, known, found)
    if data is None:
        found.refuse()
    test_rows, validation_rows = len(data.splits["test"]), len(data.splits["validation"])

    # Whether the settings, the model and the rows fit each other.
    if not stored:
        room = settings.context_of(config) - data.longest_prompt_tokens if config else 0
        run = found.attempt(fit_limits, run, data.examples, tokenizer, room) or run
    if not (stored and stored.run.tools.use):
        found.check(tools.check_gold_calls, run, data.examples)
    found.check(check_limits, run, data.examples, tokenizer)
    found.check(suggest_free_text, run, data.examples)
    gold_tokens = found.attempt(answers.gold_lengths, run, data.splits, tokenizer)
    has_tools = any(example.tools or is_calls(example.answer) for example in data.examples)
    found.check(check_idle_settings, run, task, bool(model and model.adapter), has_tools)
    if shape:
        found.check(check_model_files, run, model, tokenizer, data.splits, trains)
    if baseline:
        baseline_tokenizer = found.attempt(baseline.load_tokenizer, run)
        found.check(check_model_files, run, baseline, baseline_tokenizer, data.splits, False)
    found.check(tools.check_episodes, run, data.examples)
    found.check(check_live_personal_data, run, data.examples)
    found.check(answers.check_gold_lengths, run, gold_tokens)
    found.check(answers.check_test_size, data.splits["test"])
    if not trains and not test_rows:
        found.problems.append(answers.NO_TEST_ROWS)
    found.check(check_gate, run, data.splits["test"], trains or bool(baseline))
    found.check(settings.check_context, run, config, data.longest_prompt_tokens)

    # The work, and the settings that follow from it.
    sharing = found.attempt(decide_from_shapes, run, config, data.mean_prompt_tokens, data.longest_prompt_tokens)
    shares = bool(sharing and sharing.enabled)
    tested = {row.prompt for row in data.splits["test"]}
    test_rows += sum(row.prompt not in tested for row in data.splits.get("earlier", ()) if tested)
    work = found.attempt(Workload, shape, hardware, data.prompt_tokens, test_rows, validation_rows, shares)
    if work and teacher:
        found.check(check_teacher, run, teacher, model, tokenizer, data.summary(), shares)
        work = replace(work, teacher=found.attempt(teacher_shape, run, teacher))
    gold = batch = prompted = None
    if trains:
        found.check(check_derived_rows, run, data.splits["train"])
        gold = found.attempt(count_gold, run, data.splits["train"], tokenizer)
        if not found.problems:  # The examples reset their environments, which may be what is broken.
            prompted = found.attempt(choose_examples, run, data.splits, tokenizer, data.tools_text, config)
        if work and prompted:
            work = replace(work, example_tokens=prompted.tokens)
        if work:
            run, work = _settle_training(run, work, len(data.splits["train"]), gold, found)
            batch = found.attempt(derive_batch, run.batch, run.group_size, hardware.world_size)
        found.check(check_gold, run, gold, hardware)

    # What it needs.
    if batch:
        work = found.attempt(with_larger_micro_batches, run, work) or work
    needs = found.attempt(estimate, run, work if batch or not trains else None)
    found.check(check_resources, run, work, needs)
    found.refuse()
    duration = estimate_duration(run, work, backend_of(run).runs_here, has_baseline=trains or bool(baseline))
    found.check(check_time_limit, duration, hardware)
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
        sharing=sharing,
        work=work,
        estimate=needs,
        duration=duration,
        warnings=found.warnings,
        better=better,
        gold=gold,
        prompted=prompted,
        teacher=teacher,
    )


def prepare_rows(run: Run, collection: Collection) -> PreparedData:
    """The splits that a new run would have, without the checks."""
    model = _find_model(run)
    tokenizer = model.load_tokenizer(run)
    run = settle_style(run, tokenizer)
    tests = run.load_test_examples()
    return prepare_data(run, collection, tokenizer, trained_on(model), True, tests, earlier=earlier_rows(run, model))


def _new_data(
    run: Run,
    trains: bool,
    tokenizer: Any,
    seen: set[str],
    earlier: list[Example],
    stored: Stored | None,
    is_launched: bool,
    known: dict[str, Any],
    found: Findings,
) -> PreparedData:
    """Reads the datasets, tries the rewards on them, and splits them. The models were trained on what is `seen`."""

    def once(step: Callable[..., T], *inputs: object) -> Callable[..., T]:
        def remembered(*arguments: object) -> T:
            key = repr(inputs)
            if key not in known:
                known[key] = step(*arguments)
            return known[key]

        return remembered

    tests = found.attempt(once(run.load_test_examples, "test", run.eval.dataset, run.tools, run.reward_needs))
    # With a test set of its own, evaluation needs no other data.
    collection = Collection([], [])
    if trains or not run.eval.dataset or run.eval.validation_size or run.origin.sweep or run.eval.keep_best:
        collection = found.attempt(once(run.load_examples, run.dataset, run.tools, run.reward_needs))
    for dataset, source in ((run.dataset, collection), (run.eval.dataset, tests)):
        if source:
            found.warnings += source.warnings
        if source and source.examples:
            found.check(answers.check_rewards, run, source.examples)
            found.check(once(answers.check_tests, "tests", dataset, run.reward, run.tools), run, source.examples)

    examples = [row for source in (collection, tests) if source for row in source.examples]
    found.check(check_free_text, run, examples or None, stored.run.reward.free_text if stored else ())

    tools_text = None
    if stored and rows_settings(run) == rows_settings(stored.run):
        tools_text = stored.state["data"]["tools_text"]
    measured_rows = None
    if not (is_launched or stored):
        measured_rows = _MEASURED_ROWS + len(earlier) + (run.eval.size or 0) + (run.eval.validation_size or 0)

    def prepare(collection: Collection, tokenizer: Any) -> PreparedData:
        return prepare_data(run, collection, tokenizer, seen, trains, tests, tools_text, measured_rows, earlier)

    prepare_once = once(
        prepare, run.model, run.teacher.model, run.batch.prompts_per_step, rows_settings(run), tools_text
    )
    lacks_tests = run.eval.dataset and not tests
    return found.attempt(prepare_once, None if lacks_tests else collection, tokenizer)


def _from_settings(run: Run, task: Task, found: Findings) -> tuple[Run, Hardware]:
    trainer = found.attempt(checked_trainer_fields, run.trainer, engine_of(run).trainer_defaults())
    sft = found.attempt(checked_sft_fields, run.sft)
    for section, fields in {"trainer": trainer, "sft": sft}.items():
        if fields:
            run = Run.from_settings(run.to_settings() | {section: fields})
    if not run.reward.terms:
        run = found.attempt(_without_evaluation, run, task) or run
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
    if hardware and run.batch.prompts_per_step != "auto":
        found.attempt(derive_batch, run.batch, run.group_size, hardware.world_size)
    return run, hardware


def _without_evaluation(run: Run, task: Task) -> Run:
    if task == "eval" or run.eval.size or run.eval.dataset:
        raise InputError(
            "reward=none leaves nothing to judge the test rows by. Choose a reward, or train without eval.size and "
            "eval.dataset. To test a run that had none, write: eval model.id=RUN dataset=NAME reward=NAME"
        )
    return with_settings(run, {"eval.size": 0})


def _hardware(run: Run) -> Hardware:
    hardware = backend_of(run).hardware(run)
    if run.backend.price_per_hour is not None:
        hardware = replace(hardware, price=Price(run.backend.price_per_hour, "backend.price_per_hour"))
    if hardware.gpu and not hardware.memory_gb:
        hardware = replace(hardware, memory_gb=run.backend.gpu_memory_gb)
    return hardware


def _find_model(run: Run) -> ModelSource:
    return find_model(run.model.id, run.model.revision)


def _find_teacher(name: str) -> ModelSource:
    return find_model(name, None, "teacher.model")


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


def _settle_training(
    run: Run, work: Workload, rows: int, gold: GoldCount | None, found: Findings
) -> tuple[Run, Workload]:
    """The automatic settings depend on the stages' work, which then follows from the settled ones."""
    work = _with_stages(run, work, rows, gold)
    rows_for_all = gold.usable + gold.left_out[CHECKED_ONLY] if gold and "sft" in work.stages else rows
    run = found.attempt(settle_automatic, run, work, rows, rows_for_all) or run
    return run, _with_stages(run, work, rows, gold)


def _with_stages(run: Run, work: Workload, rows: int, gold: GoldCount | None) -> Workload:
    """A method with only the person's own stages is estimated as if it were GRPO."""
    stages: dict[str, StageWork] = {}
    if gold and "sft" in run.method.stages:
        stages["sft"] = supervised_work(run, gold, work.hardware)
    if "grpo" in run.method.stages or "sft" not in run.method.stages:
        steps = grpo_steps(run, rows)
        if steps:
            stages["grpo"] = SampledWork(steps)
    return replace(work, stages=stages)
