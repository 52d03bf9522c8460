import pytest

from grpo_recipes.core.hardware import GB, Hardware
from grpo_recipes.launch.checks.resources import check_resources
from grpo_recipes.launch.estimate.memory import estimate, with_larger_micro_batches
from tests.launch.estimate.measured import BENCHMARKS, SHORT_RUNS, SMOLLM3, sized

POINTS = BENCHMARKS | SHORT_RUNS


@pytest.mark.parametrize("name", POINTS)
def test_the_estimate_is_within_a_fifth_of_the_measured_peak(name):
    assert estimate(*POINTS[name].sized()).peak / GB == pytest.approx(POINTS[name].peak_gb, rel=0.2)


def test_a_mapped_file_counts_for_the_peak_and_refuses_no_run():
    run, work = sized(SMOLLM3, [200], "trainer.max_completion_length=48", hardware=Hardware(1, memory_gb=16))
    needs = estimate(run, work)
    assert needs.peak > 16 * GB
    assert not list(check_resources(run, work, needs))


def test_float32_weights_that_compute_in_bfloat16_are_there_twice():
    mixed, plain = (
        estimate(*sized(SMOLLM3, [500], "strategy=full", f"model.dtype={dtype}", hardware=Hardware(1, gpu="H100")))
        for dtype in ("auto", "float32")
    )
    assert mixed.updating["cast weights"] == mixed.always["weights"] / 2
    assert "cast weights" not in plain.updating
    assert mixed.updating["activations"] < plain.updating["activations"]


def test_a_gpus_micro_batches_grow_with_its_memory_and_leave_room():
    def tokens(memory_gb, *overrides, gpu="H100"):
        hardware = Hardware(1, gpu=gpu, memory_gb=memory_gb)
        run, work = sized(SMOLLM3, [500], "trainer.activation_checkpointing=false", *overrides, hardware=hardware)
        larger = with_larger_micro_batches(run, work)
        assert larger is work or estimate(run, larger).needed < 0.61 * memory_gb * GB
        return larger.limit(run).tokens

    assert tokens(24) == tokens(400, gpu=None) == 2 * (500 + 256) < tokens(48) < tokens(80) < tokens(141)
    assert tokens(141, "batch.max_tokens=900") == 900


def test_micro_batches_grow_also_where_the_weights_and_the_optimizer_take_most_of_the_memory():
    hardware = Hardware(1, gpu="H100", memory_gb=80)
    run, work = sized(SMOLLM3, [500], "strategy=zero2", "trainer.beta=0.1", hardware=hardware)
    larger = with_larger_micro_batches(run, work)
    smallest = estimate(run, work).needed
    assert 0.6 * 80 * GB < smallest < 80 * GB
    assert larger.limit(run).tokens > 2 * work.limit(run).tokens
    assert estimate(run, larger).needed <= smallest + (80 * GB - smallest) / 4


def test_micro_batches_stay_small_where_nothing_is_left():
    run, work = sized(SMOLLM3, [500], "strategy=zero2", hardware=Hardware(1, gpu="A100", memory_gb=40))
    assert with_larger_micro_batches(run, work) is work


def test_zero2_shards_the_optimizer_and_not_the_weights():
    two, three = (
        estimate(*sized(SMOLLM3, [500], f"strategy={name}", hardware=Hardware(8, gpu="H100")))
        for name in ("zero2", "zero3")
    )
    assert two.always["optimizer"] == three.always["optimizer"]
    assert two.always["weights"] == 8 * three.always["weights"]
    assert three.generating["gather"]
    assert not two.generating["gather"]
