"""Whole runs of the toy task."""

import json
import re
import statistics

import pytest
import torch

from grpo_recipes.cli.main import run_command
from grpo_recipes.launch.execute import checked_plan
from grpo_recipes.store.files import read_lines
from tests.support import formats, runs
from tests.support.models import CONFIG_DIR
from tests.support.runs import TWO_RANKS, assert_plain_libraries_repeat_the_evaluation


def assert_learned(folder):
    rewards = [line["reward"] for line in folder.read_metrics()]
    assert statistics.fmean(rewards[-3:]) > statistics.fmean(rewards[:3]) + 0.3
    assert folder.read_evaluation()["gain"]["low"] > 0


def test_a_run_leaves_the_documented_folder(finished):
    folder = finished()
    state, metrics, evaluation = folder.read_state(), folder.read_metrics(), folder.read_evaluation()
    assert (state["format"], state["processes"], state["distributed"], state["share_prompts"]) == (1, 1, "none", True)
    assert [line["step"] for line in metrics] == list(range(1, 13))
    assert {"reward", "grad_norm", "step_time", "full_match_rate", "signal_rate"} <= metrics[0].keys()
    assert evaluation["n"] == len(read_lines(folder.samples)) == 15
    assert sorted(path.name for path in folder.checkpoints.glob("checkpoint-*")) == ["checkpoint-12", "checkpoint-9"]
    assert_learned(folder)
    assert_plain_libraries_repeat_the_evaluation(folder)


@pytest.mark.parametrize(
    ("strategy", "distributed"), [("lora", "ddp"), ("zero2", "zero2"), ("zero3", "zero3"), ("zero3_lora", "zero3")]
)
def test_every_strategy_learns_on_two_ranks(finished, strategy, distributed):
    folder = finished(f"strategy={strategy}", *TWO_RANKS)
    state = folder.read_state()
    assert (state["processes"], state["distributed"], state["share_prompts"]) == (2, distributed, True)
    share = state["weights"]["per_process"] / state["weights"]["total"]
    assert share == pytest.approx(0.5 if distributed == "zero3" else 1, abs=0.01)
    assert folder.read_metrics()[-1]["kl"] > 0
    assert_learned(folder)
    assert_plain_libraries_repeat_the_evaluation(folder)


@pytest.mark.oldest_torch
def test_bfloat16_learns_with_float32_adapters(finished):
    folder = finished("model.dtype=bfloat16")
    assert folder.read_state()["dtype"] == "bfloat16"
    assert {weight.dtype for weight in runs.weights(folder).values()} == {torch.float32}
    assert_learned(folder)


@pytest.mark.slow
@pytest.mark.oldest_torch
def test_the_headline_run_learns_and_resumes_in_bfloat16_under_zero3(toy, tiny_models):
    """sagemaker_xlam's trainer, with the toy task's rate and lengths."""
    recipe = runs.compose("experiment=sagemaker_xlam").trainer
    kept = ("beta", "loss_type", "scale_rewards", "max_grad_norm", "repetition_penalty", "activation_checkpointing")
    settings = [*toy, f"model.id={tiny_models['smollm3']}", *runs.ZERO3, "model.dtype=bfloat16"]
    settings += [f"trainer.{key}={recipe[key]}" for key in kept]
    settings += [f"trainer.generation_kwargs.{key}={value}" for key, value in recipe["generation_kwargs"].items()]
    runs.train(*settings, "trainer.max_steps=6")
    folder = runs.train(*settings)
    state = folder.read_state()
    assert (state["distributed"], state["dtype"], state["share_prompts"]) == ("zero3", "bfloat16", True)
    assert state["resumed_from_step"] == 6
    assert folder.read_metrics()[-1]["kl"] > 0
    assert {weight.dtype for weight in runs.weights(folder).values()} == {torch.bfloat16}
    assert_learned(folder)


def test_the_stock_path_learns_and_computes_more(finished):
    stock, shared = finished("share_prompts=false"), finished()
    assert stock.read_state()["share_prompts"] is False
    assert stock.read_metrics()[0]["computed_tokens"] > 3 * shared.read_metrics()[0]["computed_tokens"]
    assert read_lines(stock.baseline) == read_lines(shared.baseline)
    assert_learned(stock)


def test_eval_repeats_a_runs_own_result(finished, tmp_path, capsys):
    folder = finished()
    assert run_command(["eval", str(folder.path), f"output_dir={tmp_path}", f"--config-dir={CONFIG_DIR}"]) == 0
    trained = folder.read_evaluation()
    assert [stage["name"] for stage in trained.pop("stages")] == ["untrained", "grpo"]
    assert json.loads((tmp_path / "eval.json").read_text()) == trained
    assert "The model improved" in capsys.readouterr().out


@pytest.mark.parametrize("strategy", ["lora", "zero3"])
def test_a_run_starts_from_an_earlier_result(finished, toy, strategy):
    earlier = finished()
    folder = runs.train(*toy, f"model.id={earlier.path}", f"strategy={strategy}", "trainer.max_steps=1")
    assert folder.read_evaluation()["before"] == earlier.read_evaluation()["after"]
    assert_plain_libraries_repeat_the_evaluation(folder)


@pytest.mark.slow
def test_a_guard_stops_saves_and_says_why(toy, capsys):
    flat = ["reward.terms.share._target_=toy_task.constant", "guards.no_signal.patience=2"]
    assert run_command([*toy, *flat, f"--config-dir={CONFIG_DIR}"]) == 3
    folder = runs.compose(*toy).folder
    assert "Stopped: no signal" in capsys.readouterr().out
    assert (folder.read_state()["status"], len(folder.read_metrics())) == ("stopped", 2)
    assert runs.weights(folder)
    assert (folder.checkpoints / "checkpoint-2").is_dir()


@pytest.mark.slow
def test_a_non_finite_loss_stops_before_it_reaches_the_weights(toy):
    folder = runs.train(*toy, "reward.terms.share.weight=1e38", "trainer.scale_rewards=none", status="stopped")
    assert "non-finite" in folder.read_state()["reason"]
    assert all(weight.isfinite().all() for weight in runs.weights(folder).values())


@pytest.mark.slow
def test_a_failure_in_a_worker_names_its_cause(toy):
    with runs.start_command(*toy, "reward.terms.share._target_=toy_task.broken") as launcher:
        output = launcher.stdout.read()
    assert launcher.returncode == 1
    assert "Failed: reward.terms.share raised KeyError" in output


@pytest.mark.slow
def test_every_format_trains_a_step(tiny_model, shared_data, tmp_path):
    """One file has a row of each format, so that one step of one run sees them all."""
    real = ["xlam/first_1200.jsonl", "toucan/rows.jsonl", "openai_chat/drone_training.jsonl"]
    rows = [json.loads((shared_data / name).read_text().partition("\n")[0]) for name in real]
    glaive = json.loads((shared_data / "sharegpt/glaive_toolcall_en_demo.json").read_text())
    rows += [next(row for row in glaive if "function_call" in str(row)), *formats.rows_with_own_requests()]
    settings = [f"model.id={tiny_model}", f"output_dir={tmp_path}/run", "prompt.max_tokens=1900", "dataset=file"]
    settings += [f"dataset.path={runs.write_jsonl(tmp_path / 'all.jsonl', rows)}", "reward=tool_call_name_match"]
    settings += ["eval.dataset=bfcl", f"eval.dataset.path={shared_data}/bfcl", "eval.size=4"]
    settings += ["trainer.max_steps=1", "trainer.num_generations=2", "trainer.max_completion_length=24"]
    plan = checked_plan(runs.compose(*settings, "batch.prompts_per_step=1"))
    assert len({row.example.id.partition("#")[0] for row in plan.data.splits["train"]}) == len(rows)
    folder = runs.train(*settings, f"batch.prompts_per_step={len(plan.data.splits['train'])}")
    (step,) = folder.read_metrics()
    assert step["epoch"] == 1
    assert {"rewards/tool_call_reward/mean", "name_match_rate"} <= step.keys()
    assert all(re.match("simple|parallel|irrelevance", sample["id"]) for sample in read_lines(folder.samples))
