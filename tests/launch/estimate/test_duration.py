import re

import pytest

from grpo_recipes.core.hardware import Hardware
from grpo_recipes.launch.estimate.duration import estimate_duration
from grpo_recipes.launch.estimate.speeds import device_speed
from grpo_recipes.reports.progress import Progress
from grpo_recipes.store.files import write_json
from grpo_recipes.store.folder import RunFolder
from grpo_recipes.system.text import timespan
from tests.launch.estimate.measured import BENCHMARKS, SMOLLM3, sized

ON_A_G5 = ("backend=sagemaker", "backend.instance_type=ml.g5.xlarge")


def seconds(*overrides, hardware=Hardware(1, gpu="A100"), **sizes):  # noqa: B008
    run, work = sized(SMOLLM3, [500], *overrides, hardware=hardware, **sizes)
    return estimate_duration(run, work, runs_here=True, has_baseline=True)


def step(*overrides, **options):
    return seconds(*overrides, **options).stages["grpo"].step


@pytest.mark.parametrize("name", [name for name, point in BENCHMARKS.items() if point.seconds])
def test_a_step_on_the_cpu_is_within_a_factor_of_the_measured_one(name):
    point = BENCHMARKS[name]
    assert 1 / 1.6 < estimate_duration(*point.sized(), True, True).stages["grpo"].step / point.seconds < 1.6


@pytest.mark.parametrize(
    "slower",
    [
        ["trainer.beta=0.1"],
        ["strategy=zero3"],
        ["share_prompts=false"],
        ["model.dtype=float32"],
        ["batch.per_device=1"],
        ["trainer.max_completion_length=512"],
    ],
)
def test_more_work_takes_longer(slower):
    assert step(*slower) > step()


def test_more_devices_and_reused_completions_shorten_a_step():
    eight = Hardware(8, gpu="A100")
    for faster in (step(hardware=eight), step("trainer.num_iterations=2")):
        assert faster < step()
    two_nodes = Hardware(4, 2, "A100")
    assert step("strategy=zero3", hardware=eight) < step("strategy=zero3", hardware=two_nodes)


def test_a_fast_gpu_decodes_at_the_pace_of_its_host_until_the_pass_is_compiled():
    def per_token(gpu, *overrides):
        lengths = (f"trainer.max_completion_length={tokens}" for tokens in (100, 101))
        short, long = (
            step(length, "batch.prompts_per_step=1", *overrides, hardware=Hardware(1, gpu=gpu)) for length in lengths
        )
        return long - short

    # 36 layers at 0.4 ms.
    assert [per_token("H100"), per_token("B200")] == pytest.approx([0.0144, 0.0144], rel=0.02)
    assert per_token("B200", "decoding.compile=true") < per_token("H100", "decoding.compile=true") < 0.004
    assert per_token("H100", "rollout=vllm") < 0.004
    assert per_token("L4") > 0.03


def test_every_evaluation_counts():
    twice = seconds(test_rows=64, steps=100).evaluations
    assert seconds("eval.samples=3", test_rows=64, steps=100).evaluations == pytest.approx(4 * twice)
    assert seconds("eval.every_steps=10", test_rows=64, steps=100).evaluations == pytest.approx(5.5 * twice)


@pytest.mark.parametrize(
    ("name", "taken_for"),
    [("NVIDIA A100-SXM4-40GB", "each A100"), ("NVIDIA L4", "each L4"), ("NVIDIA RTX A1000", "taken for an A100")],
)
def test_a_gpu_is_known_by_a_whole_word_and_is_said_to_be_unmeasured(name, taken_for):
    assert f"{taken_for} (never compared with a real GPU)" in device_speed(Hardware(1, gpu=name), True).assumption


def test_timespans():
    spans = [timespan(value) for value in (0.24, 45, 100, 3590, 5400)]
    assert spans == ["0.2 s", "45 s", "2 min", "1 h", "1 h 30 min"]


def test_the_cost_follows_from_the_time_the_price_and_the_nodes(cli, toy):
    plan = cli("check", *toy, *ON_A_G5, "backend.nodes=2", "backend.price_per_hour=30", "backend.max_hours=2")
    minutes, cost = (float(re.search(rf"{label} +about \$?([\d.]+)", plan)[1]) for label in ("Time", "Cost"))
    assert cost == pytest.approx(minutes, abs=1)
    assert "at most $120 for one job, which ends after 2 h" in plan
    assert "2 × $30.00 an hour: backend.price" in plan


@pytest.mark.parametrize(
    ("overrides", "said"),
    [
        (ON_A_G5, "$1.41 an hour: the approximate on-demand price of ml.g5.xlarge in us-west-2"),
        ((*ON_A_G5, "backend.max_hours=0.1"), "a job ends after 0.1 h. Raise backend.max_hours"),
        (("backend=sagemaker", "backend.instance_type=ml.p5en.48xlarge"), "unknown; set backend.price_per_hour"),
        (("backend=kubeflow", "backend.price_per_hour=4"), "assuming $4.00 an hour"),
    ],
)
def test_a_price_is_the_backends_or_the_persons(cli, toy, overrides, said):
    assert said in cli("check", *toy, *overrides)


def test_a_local_run_has_a_time_and_no_cost(cli, toy):
    plan = cli("check", *toy)
    assert "12 steps of" in plan
    assert "Cost" not in plan


@pytest.mark.slow
def test_the_progress_of_a_resumed_run_counts_its_earlier_steps_and_the_last_evaluation(finished, tmp_path, capsys):
    state, lines = finished().read_state(), finished().read_metrics()
    assert all(line["wall_time"] > line["step_time"] for line in lines)
    assert [line["step"] for line in lines if "baseline_time" in line] == [1]
    folder = RunFolder(tmp_path)
    write_json(folder.state, state | {"dollars_per_hour": 6})
    folder.grpo.append(lines[0] | {"wall_time": 9000, "baseline_time": 120})
    folder.grpo.append(lines[1] | {"wall_time": 60})
    capsys.readouterr()
    with Progress(folder) as progress:
        folder.grpo.append(lines[2] | {"wall_time": 180})
        progress.refresh(stopping=False)
    assert re.fullmatch(r"step 3/12 .* 20 min and \$2\.00 left\n", capsys.readouterr().err)
