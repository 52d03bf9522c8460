"""Each method learns what it learned in the release, and its stored runs resume, report and export."""

import shutil
from pathlib import Path

import pytest

from tests.release.support import assert_same_run, command, read_json, read_lines

RELEASES = ["915b95a"]
pytestmark = pytest.mark.slow
# These were the release's defaults. The first decides the training rows, and the second how a step is cut.
AS_RELEASED = ["eval.keep_best_stage=false", "trainer.activation_checkpointing=true"]


@pytest.mark.parametrize(
    "name", ["sft_grpo", "guided", "refilled", "episodes", "unshared", "guided_zero3", "episodes_ddp"]
)
def test_a_new_run_gives_the_metrics_and_weights_of_the_release(cli, release, name):
    shutil.rmtree(f"runs/{name}")
    cli(*command(name), *AS_RELEASED)
    assert_same_run(f"runs/{name}", release / "runs" / name)


@pytest.mark.parametrize(
    "name", ["sft_grpo_stopped", "sft_grpo_stopped_in_sft", "guided_stopped", "refilled_stopped", "episodes_stopped"]
)
def test_a_stopped_run_goes_on_under_its_first_command(cli, release, name):
    stored, log = release / "runs" / name, "sft/metrics.jsonl" if name.endswith("_in_sft") else "metrics.jsonl"
    cli(*command(name))
    # A run that started again would end the same, but its first steps would have other timings.
    first_steps = read_lines(stored / log)
    assert len(first_steps) >= 2
    assert read_lines(Path("runs", name, log))[: len(first_steps)] == first_steps
    assert_same_run(f"runs/{name}", release / "runs" / name.partition("_stopped")[0])


@pytest.mark.parametrize("name", ["sft_grpo", "guided_zero3", "episodes"])
def test_a_finished_run_is_reported_and_exported_with_its_figures(cli, release, name):
    accuracy = f"{read_json(release / 'runs' / name / 'eval.json')['after']['accuracy']:.1%}"
    assert "finished already" in cli(*command(name))
    Path("runs", name, "report.html").unlink()
    cli("report", f"runs/{name}")
    assert accuracy in Path("runs", name, "report.html").read_text(encoding="utf-8")
    cli("export", f"runs/{name}", "served")
    assert accuracy in Path("served/README.md").read_text(encoding="utf-8")


def test_the_supervised_stage_of_a_stored_run_is_exported(cli, release):
    cli("export", "runs/sft_grpo", "served", "stage=sft", "merge=false")
    stored = release / "runs/sft_grpo/checkpoints/sft/result/adapter_model.safetensors"
    assert Path("served", stored.name).read_bytes() == stored.read_bytes()


def test_a_sweep_keeps_its_points_and_its_winner(cli, release):
    assert "Points: 2 finished" in cli(*command("sweep"))
    assert read_json("runs/sweep/sweep.json")["winner"] == read_json(release / "runs/sweep/sweep.json")["winner"]
