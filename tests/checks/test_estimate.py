import pytest

from grpo_recipes.core.hardware import GB, Hardware
from grpo_recipes.launch.checks.estimate import estimate
from grpo_recipes.launch.checks.resources import check_resources
from tests.checks.measured import BENCHMARKS, SHORT_RUNS, SMOLLM3, sized

POINTS = BENCHMARKS | SHORT_RUNS


@pytest.mark.parametrize("name", POINTS)
def test_the_estimate_is_within_a_fifth_of_the_measured_peak(name):
    assert estimate(*POINTS[name].sized()).peak / GB == pytest.approx(POINTS[name].peak_gb, rel=0.2)


def test_a_mapped_file_counts_for_the_peak_and_refuses_no_run():
    run, work = sized(SMOLLM3, [200], "trainer.max_completion_length=48", hardware=Hardware(1, memory_gb=15))
    needs = estimate(run, work)
    assert needs.peak > 15 * GB and not list(check_resources(run, work, needs))
