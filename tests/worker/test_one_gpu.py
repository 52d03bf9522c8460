"""Low-bit models, which run on the CPU too, and vLLM, which does not."""

import json
import subprocess
import sys

import pytest
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

from grpo_recipes.backends.remote.requirements import job_requirements
from grpo_recipes.launch.execute import checked_plan
from grpo_recipes.run.models import find_model
from grpo_recipes.store.files import read_json, read_lines
from grpo_recipes.training.build import grpo_config
from tests.support import models, runs
from tests.support.kubernetes import free_port

ON_A_GPU = ("backend=kubeflow", "backend.gpu_memory_gb=80")
LOW_BITS = ("strategy=full", "strategy.reference_8bit=true", "trainer.beta=0.01", "trainer.optim=adamw_8bit")


@pytest.fixture
def wide(toy, tmp_path):
    """bitsandbytes works in blocks of 64, and leaves small tensors' optimizer state alone."""
    return [*toy, f"model.id={models.write_model(tmp_path / 'model', 'llama', hidden_size=64, intermediate_size=128)}"]


@pytest.mark.slow
def test_qlora_learns_and_its_export_repeats_its_answers(wide, cli, tmp_path):
    folder = runs.train(*wide, "strategy=qlora", "trainer.beta=0.01")
    state = folder.read_state()
    assert state["share_prompts"]
    assert folder.read_evaluation()["gain"]["low"] > 0
    assert (
        state["weights"]["total"] - state["weights"]["trainable"]
        < 0.6 * AutoModelForCausalLM.from_pretrained(tmp_path / "model").num_parameters()
    )
    assert {weight.dtype for weight in runs.weights(folder).values()} == {torch.float32}
    cli("export", folder.path, tmp_path / "served")
    model, tokenizer = (kind.from_pretrained(tmp_path / "served") for kind in (AutoModelForCausalLM, AutoTokenizer))
    assert not getattr(model, "is_quantized", False)
    for sample in read_lines(folder.samples):
        inputs = tokenizer(sample["prompt"], return_tensors="pt")
        reply = tokenizer.decode(model.generate(**inputs)[0, inputs.input_ids.size(1) :])
        assert reply.removesuffix("<end>").strip() == sample["after"]["completion"]


@pytest.mark.parametrize("bits", ["4bit", "8bit"])
def test_a_run_is_evaluated_in_low_bits(finished, cli, tmp_path, bits):
    assert "The model improved" in cli("eval", finished().path, f"model.quantization={bits}", f"output_dir={tmp_path}")
    if bits == "4bit":
        rounded, exact = (
            [s["before"] for s in read_lines(file)] for file in (tmp_path / "eval_samples.jsonl", finished().samples)
        )
        assert rounded != exact
        assert read_json(tmp_path / "run.json")["share_prompts"]


@pytest.mark.slow
def test_an_8bit_reference_and_optimizer_train_and_resume(wide):
    runs.train(*wide, *LOW_BITS, "trainer.max_steps=2", "eval.size=0")
    folder = runs.train(*wide, *LOW_BITS, "trainer.max_steps=3", "eval.size=0")
    # A reference in full precision would equal the policy at the first step.
    assert 0 < folder.read_metrics()[0]["kl"] < 0.01
    assert folder.read_state()["resumed_from_step"] == 2
    saved = torch.load(folder.checkpoints / "checkpoint-3/optimizer.pt")
    assert "torch.uint8" in str([[getattr(v, "dtype", v) for v in state.values()] for state in saved["state"].values()])


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (["rollout=vllm"], "needs a GPU, and this run has none. Use rollout=transformers"),
        (["rollout=vllm_server"], "needs a GPU"),
        (["trainer.optim=paged_adamw_8bit"], "needs a GPU"),
        (["strategy=zero3_lora", "model.quantization=4bit"], "Use strategy=qlora"),
        (["rollout=vllm", "strategy=qlora", *ON_A_GPU], "loses the update"),
        (["rollout=vllm_server", *ON_A_GPU], "a job starts no server"),
        (["rollout=vllm", "trainer.vllm_gpu_memory_utilization=0.001", *ON_A_GPU], "Raise trainer.vllm_gpu_memory"),
        (["rollout=vllm", "trainer.vllm_gpu_memory_utilization=0.99", *ON_A_GPU], "fit with rollout=transformers"),
    ],
)
def test_what_cannot_work_is_refused(cli, toy, overrides, message):
    assert message in cli("check", *toy, *overrides, status=2)


@pytest.mark.parametrize(("rollout", "mode"), [("vllm", "colocate"), ("vllm_server", "server")])
def test_the_installed_trl_takes_the_vllm_settings(toy, tiny_model, rollout, mode):
    settled = ("trainer.lr_scheduler_type=constant", "trainer.warmup_steps=0", "trainer.activation_checkpointing=false")
    run = runs.compose(*toy, *settled, f"rollout={rollout}", "tools=calculator", "tools.max_turn_tokens=4")
    config = grpo_config(run, find_model(str(tiny_model), None), 1)
    assert (config.use_vllm, config.vllm_mode, config.vllm_max_model_length) == (True, mode, 2048 + 6)
    assert config.generation_kwargs == {"max_tokens": 4}


def test_vllms_share_is_in_the_estimate_and_jobs_install_what_they_need(toy, cli):
    share = runs.compose("experiment=openshift_toucan").trainer["vllm_gpu_memory_utilization"]
    plan = checked_plan(runs.compose(*toy, "rollout=vllm", f"trainer.vllm_gpu_memory_utilization={share}", *ON_A_GPU))
    assert plan.estimate.always["vLLM"] == 0.45 * 80 * 2**30
    assert "vllm" in job_requirements(plan.run, [])
    assert "vllm" not in job_requirements(runs.compose(), [])
    installed = job_requirements(runs.compose("experiment=orchestrator"), [])
    assert all(name in installed for name in ("bitsandbytes==", "wasmtime==", "componentize-py=="))
    request = json.loads(cli("rollout=vllm", "backend=sagemaker", "backend.region=eu-west-1", "backend.dry_run=true"))
    assert "pytorch:2.13-cu133" in request["AlgorithmSpecification"]["TrainingImage"]


@pytest.mark.gpu
@pytest.mark.parametrize("overrides", [("rollout=vllm",), ("strategy=qlora",), LOW_BITS], ids=str)
def test_on_a_gpu(tmp_path, downloads, overrides):
    folder = runs.train("experiment=orchestrator_cpu", f"output_dir={tmp_path}", "trainer.max_steps=2", *overrides)
    assert folder.read_state()["device"] != "cpu"
    assert all(step["grad_norm"] for step in folder.read_metrics())


@pytest.mark.gpu
@pytest.mark.skipif(torch.cuda.device_count() < 2, reason="needs two GPUs")
def test_with_a_vllm_server_on_a_second_gpu(tmp_path, downloads, monkeypatch):
    model, port = runs.compose("experiment=quickstart").model.id, str(free_port())
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "1")
    with subprocess.Popen(
        [f"{sys.prefix}/bin/trl", "vllm-serve", "--model", model, "--host", "127.0.0.1", "--port", port]
    ) as server:
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "0")
        settings = [
            "rollout=vllm_server",
            f"trainer.vllm_server_base_url=http://127.0.0.1:{port}",
            "backend.processes=1",
        ]
        try:
            folder = runs.train("experiment=quickstart", f"output_dir={tmp_path}", "trainer.max_steps=2", *settings)
        finally:
            server.terminate()
    assert len(folder.read_metrics()) == 2
