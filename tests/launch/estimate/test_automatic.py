"""The settings that the plan works out from the devices and the rows, and the better choices that it names."""

import re
from dataclasses import replace

import pytest

from grpo_recipes import compose
from grpo_recipes.backends.base import backend_of
from grpo_recipes.core.hardware import Hardware
from grpo_recipes.launch.estimate.automatic import settle_automatic
from grpo_recipes.launch.estimate.better import better_choices
from grpo_recipes.launch.estimate.duration import estimate_duration
from grpo_recipes.launch.estimate.memory import with_larger_micro_batches
from grpo_recipes.launch.estimate.workload import SampledWork, Workload
from tests.launch.estimate.measured import SMOLLM3, sized, smollm2

XLAM_ROWS = 64_000
LENGTHS = [300, 450, 450, 500, 600, 2000]


def a100s(count, memory_gb=40):
    return Hardware(count, gpu="A100", memory_gb=memory_gb)


def settled(*overrides, hardware, rows=XLAM_ROWS, shape=SMOLLM3):
    run, work = sized(shape, LENGTHS, *overrides, hardware=hardware)
    return settle_automatic(run, work, rows, rows)


@pytest.mark.parametrize(
    ("gpus", "rows", "prompts", "steps"),
    [
        (1, XLAM_ROWS, 16, 100),
        (2, XLAM_ROWS, 32, 150),
        (3, XLAM_ROWS, 48, 225),
        (8, XLAM_ROWS, 128, 500),
        (16, XLAM_ROWS, 256, 250),
        (8, 1_000_000, 128, 600),
        (8, 600, 64, 100),
        (8, 40, 16, 100),
    ],
)
def test_the_step_and_the_run_grow_with_the_devices_as_far_as_the_rows_allow(gpus, rows, prompts, steps):
    run = settled(hardware=a100s(gpus), rows=rows)
    assert (run.batch.prompts_per_step, run.trainer["max_steps"]) == (prompts, steps)


def test_the_step_does_not_outgrow_the_memory():
    assert settled("trainer.max_completion_length=8192", hardware=a100s(8)).batch.prompts_per_step == 32


def test_a_persons_own_values_stay():
    own = {"max_steps": 70, "warmup_steps": 3, "lr_scheduler_type": "cosine", "activation_checkpointing": True}
    overrides = [f"trainer.{key}={value}" for key, value in own.items()]
    run = settled("batch.prompts_per_step=8", *overrides, hardware=a100s(8, 141))
    assert run.batch.prompts_per_step == 8
    assert {key: run.trainer[key] for key in own} == own


@pytest.mark.parametrize(
    ("overrides", "warmup", "schedule"),
    [
        ([], 10, "constant_with_warmup"),
        (["trainer.max_steps=20"], None, "constant"),
        (["trainer.max_steps=20", "trainer.warmup_steps=4"], 4, "constant_with_warmup"),
        (["trainer.max_steps=-1", "trainer.num_train_epochs=1"], 10, "constant_with_warmup"),
        (["trainer.lr_scheduler_type=constant"], None, "constant"),
    ],
)
def test_all_but_a_short_run_warms_up(overrides, warmup, schedule):
    trainer = settled(*overrides, hardware=a100s(1)).trainer
    assert (trainer.get("warmup_steps"), trainer["lr_scheduler_type"]) == (warmup, schedule)


@pytest.mark.parametrize(("memory_gb", "is_on"), [(24, True), (80, False), (None, True)])
def test_activations_are_recomputed_only_where_memory_may_need_it(memory_gb, is_on):
    assert settled("strategy=zero3", hardware=a100s(8, memory_gb)).trainer["activation_checkpointing"] is is_on


@pytest.mark.parametrize(
    ("recipe", "prompts", "steps", "rate"),
    [("sagemaker_xlam", 16, 50, 1e-8), ("openshift_toucan", 50, 5, 1e-5), ("orchestrator", 16, -1, 1e-6)],
)
def test_the_published_recipes_keep_their_values(recipe, prompts, steps, rate):
    work = Workload(SMOLLM3, a100s(8), LENGTHS, 256, 0, True, {"grpo": SampledWork(1)})
    run = settle_automatic(compose(f"experiment={recipe}"), work, XLAM_ROWS, XLAM_ROWS)
    assert (run.batch.prompts_per_step, run.trainer["max_steps"], run.trainer["learning_rate"]) == (
        prompts,
        steps,
        rate,
    )
    assert not run.trainer.get("warmup_steps")
    assert run.augment.decline == 0
    assert run.dataset.options.get("single_call", False) is (recipe == "sagemaker_xlam")


def test_only_xlam_gets_rows_that_decline_unasked():
    assert compose().augment.decline == 0.1
    assert compose("dataset=builtin").augment.decline == 0


def test_checkpoints_go_by_time_and_their_time_counts():
    def duration(*overrides):
        run, work = sized(SMOLLM3, LENGTHS, "strategy=zero3", *overrides, hardware=a100s(8), steps=500)
        return estimate_duration(settle_automatic(run, work, XLAM_ROWS, XLAM_ROWS), work, False, True)

    by_time, by_steps = duration(), duration("trainer.save_steps=25")
    assert by_time.checkpoint == pytest.approx(43, abs=1)
    assert 0.02 < by_time.saving / by_time.total < 0.04
    assert by_steps.checkpoints == 20
    assert by_steps.total - duration("trainer.save_strategy='no'").total == pytest.approx(20 * by_steps.checkpoint)
    assert duration("checkpoint_minutes=60").checkpoints == pytest.approx(by_time.total / 3600, abs=1)


def advice(*overrides, shape=SMOLLM3):
    run = compose("backend=sagemaker", *overrides)
    work = Workload(shape, backend_of(run).hardware(run), LENGTHS, 1000, 0, True, {"grpo": SampledWork(100)})
    run = settle_automatic(run, work, XLAM_ROWS, XLAM_ROWS)
    work = with_larger_micro_batches(run, replace(work, stages={"grpo": SampledWork(run.trainer["max_steps"])}))
    return "\n".join(better_choices(run, work, gold_share=0))


def test_zero2_is_named_only_where_the_weights_fit():
    assert "strategy=zero2" in advice("strategy=zero3")
    assert "strategy=lora" in advice("strategy=zero3_lora", "backend.instance_type=ml.p5.48xlarge")
    assert "strategy=" not in advice("strategy=zero2")
    assert "strategy=zero2:" not in advice("strategy=zero3", "trainer.activation_checkpointing=false")
    assert "strategy=" not in advice("strategy=zero3", shape=replace(SMOLLM3, weights=8_000_000_000))


def test_a_cheaper_instance_is_named_and_has_none_cheaper_beside_it():
    small = {"shape": smollm2(30)}
    overrides = re.search(r"(backend\.instance_type=.*): the same steps", advice("trainer.max_steps=100", **small))[1]
    assert "batch.prompts_per_step=128 trainer.max_steps=100" in overrides
    assert "instance_type" not in advice(*overrides.split(), **small)
    assert "instance_type" not in advice("trainer.max_steps=100", "backend.price_per_hour=3", **small)


@pytest.mark.parametrize(
    ("overrides", "is_named"),
    [([], True), (["method=sft_grpo"], False), (["method=guided"], False), (["model.thinking=true"], False)],
)
def test_a_supervised_start_is_named_where_the_rows_have_gold_calls(cli, tiny_model, tmp_path, overrides, is_named):
    rows = "dataset=builtin", "dataset.rows=100"
    plan = cli("check", f"model.id={tiny_model}", *rows, f"output_dir={tmp_path}/run", *overrides)
    assert ("Better    method=sft_grpo" in plan) is is_named
