"""Whole runs through the real worker, on a simulated GPU. tests/support/simulated_gpu.py has its limits."""

import shutil

import pytest
import torch

from tests.support import forking, models, runs, simulated_gpu
from tests.support.simulated_worker import WAITS

pytestmark = pytest.mark.slow
SHORT = ("trainer.max_steps=2", "eval.size=4")
FAULTY = ("trainer.max_steps=1", "eval.size=0", "reward.terms.share._target_=toy_faults.reward")
KERNELS = "+trainer.model_init_kwargs.use_kernels=true"


@pytest.fixture
def use_gpu(monkeypatch):
    """After the call, runs get the simulated GPU, on which the Hub is out of reach."""
    run_ranks = forking.run_ranks

    def simulated(count, _module, *arguments, log):
        return run_ranks(count, "tests.support.simulated_worker", *arguments, log=log)

    return lambda: monkeypatch.setattr(forking, "run_ranks", simulated)


@pytest.fixture
def on_gpu(use_gpu):
    use_gpu()


def waits_in_passes(folder):
    return {int(line.removeprefix(WAITS)) for line in folder.read_log().splitlines() if line.startswith(WAITS)}


def assert_trained_on_the_gpu(folder, dtype):
    state = folder.read_state()
    assert (state["device"], state["dtype"]) == (simulated_gpu.NAME, dtype)
    assert state["share_prompts"], state["share_prompts_reason"]
    assert any(step["grad_norm"] > 0 for step in folder.read_metrics())
    assert waits_in_passes(folder) == {0}


def test_grpo_samples_and_learns_what_it_does_on_the_cpu(toy, tmp_path, use_gpu):
    settings = [*toy, *SHORT, "model.dtype=float32", "trainer.beta=0.01", "eval.samples=2"]
    settings.append("trainer.activation_checkpointing=true")
    on_cpu = runs.train(*settings, f"output_dir={tmp_path}/cpu")
    use_gpu()
    folder = runs.train(*settings)
    assert_trained_on_the_gpu(folder, "float32")
    assert folder.read_samples() == on_cpu.read_samples()
    assert [step["reward"] for step in folder.read_metrics()] == [step["reward"] for step in on_cpu.read_metrics()]
    torch.testing.assert_close(runs.weights(folder), runs.weights(on_cpu), rtol=0, atol=1e-4)


def test_sft_and_grpo_resume_exactly_in_bfloat16(on_gpu, toy, tiny_models, tmp_path, cli):
    settings = [*toy, *SHORT, f"model.id={tiny_models['smollm3']}", "method=sft_grpo", "sft.max_steps=1"]
    settings.append("trainer.activation_checkpointing=false")
    whole = runs.train(*settings, "trainer.save_steps=1", f"output_dir={tmp_path}/whole")
    assert_trained_on_the_gpu(whole, "bfloat16")
    runs.train(*settings, "trainer.max_steps=1")
    resumed = runs.train(*settings)
    assert resumed.read_state()["resumed_from_step"] == 1
    torch.testing.assert_close(runs.weights(resumed), runs.weights(whole), rtol=0, atol=0)

    cli("eval", whole.path, f"output_dir={tmp_path}/again")
    again = runs.compose(*toy, f"output_dir={tmp_path}/again").folder
    assert again.read_state()["device"] == simulated_gpu.NAME
    assert again.read_evaluation()["after"]["accuracy"] == whole.read_evaluation()["after"]["accuracy"]


def test_guided_grpo_trains_all_weights_under_autocast_and_refills(on_gpu, toy, tiny_models):
    judge = ("reward.judge._target_=toy_task.right_by_row", "+reward.judge.every=2", "check.ignore=[rewards]")
    model = (f"model.id={tiny_models['smollm3']}", "strategy=full", "trainer.beta=0.01")
    in_step = "+trainer.generation_kwargs.min_new_tokens=2"  # It allows no drafts.
    folder = runs.train(*toy, *SHORT, *judge, *model, "method=guided", "batch.refill_rounds=1", in_step)
    assert_trained_on_the_gpu(folder, "float32")
    assert any(step["guided_rate"] for step in folder.read_metrics())


def test_episodes(on_gpu, tmp_path):
    model = models.write_caller(tmp_path / "model")
    settings = (f"model.id={model}", f"output_dir={tmp_path}/run", "experiment=toy_episodes")
    folder = runs.train(*settings, *SHORT, "trainer.max_steps=1", "trainer.repetition_penalty=1.1")
    assert_trained_on_the_gpu(folder, "bfloat16")
    assert folder.read_metrics()[0]["episodes/turns"] > 1


def test_a_trial_with_a_reward_model(on_gpu, toy, tiny_model, tmp_path, cli):
    from transformers import AutoModelForSequenceClassification

    scorer = shutil.copytree(tiny_model, tmp_path / "scorer")
    AutoModelForSequenceClassification.from_pretrained(tiny_model, num_labels=1, pad_token_id=0).save_pretrained(scorer)
    reward = ("reward=reward_model", f"reward.terms.reward_model.model={scorer}")
    output = cli("check", "trial=true", *toy, *reward, "eval.batch_size=2")
    assert "The trial passed." in output


def test_without_shared_prompts(on_gpu, toy):
    folder = runs.train(
        *toy, "trainer.max_steps=1", "eval.size=2", "method=sft_grpo", "sft.max_steps=1", "share_prompts=false"
    )
    assert folder.read_state()["device"] == simulated_gpu.NAME
    assert any(step["grad_norm"] > 0 for step in folder.read_metrics())


@pytest.mark.parametrize(
    ("fault", "reason"),
    [("uniforms_stay_on_the_cpu", "to be on the same device"), ("noise_from_the_cpus_generator", "for generator")],
)
def test_a_planted_fault_ends_the_run(on_gpu, toy, monkeypatch, fault, reason):
    monkeypatch.setenv("TOY_FAULT", fault)
    assert reason in runs.train(*toy, *FAULTY, status="failed").read_state()["reason"]


def test_a_planted_read_is_counted(on_gpu, toy, monkeypatch):
    monkeypatch.setenv("TOY_FAULT", "a_pass_reads_a_value")
    assert waits_in_passes(runs.train(*toy, *FAULTY)) == {1}


def test_a_model_that_the_persons_code_loads_gets_no_kernels_from_the_hub(on_gpu, toy, tiny_model, monkeypatch):
    monkeypatch.setenv("TOY_FAULT", "a_reward_loads_its_own_model")
    monkeypatch.setenv("TOY_MODEL", str(tiny_model))
    assert runs.train(*toy, *FAULTY).read_metrics()


def test_kernels_that_were_asked_for_are_looked_up(on_gpu, toy):
    """So the other runs here would fail too, if they looked for any."""
    assert "kernels-community" in runs.train(*toy, *FAULTY, KERNELS, status="failed").read_state()["reason"]


def test_kernels_that_were_asked_for_stay_through_decoding_and_evaluation(on_gpu, toy, tmp_path, monkeypatch, cli):
    monkeypatch.setenv("TOY_FAULT", "the_hub_has_only_a_norm")
    folder = runs.train(*toy, *FAULTY, "eval.size=2", KERNELS)
    assert_trained_on_the_gpu(folder, "bfloat16")
    cli("eval", folder.path, f"output_dir={tmp_path}/again")
