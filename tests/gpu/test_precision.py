"""What computes in bfloat16, and on which GPUs."""

from types import SimpleNamespace

import pytest
import torch

from grpo_recipes import Hardware, compose
from grpo_recipes.backends.base import backend_of
from grpo_recipes.engine.loading import load_for_answering
from grpo_recipes.evaluation.answerer import ModelAnswerer
from grpo_recipes.launch.checks.settings import check_combinations, check_hardware
from grpo_recipes.run.models import find_model
from tests.support import runs
from tests.support.in_process import trainer_for

OLDER = ["Tesla T4", "NVIDIA T4G", "Tesla V100-SXM2-16GB", "Tesla P40", "NVIDIA GeForce RTX 2080 Ti", "NVIDIA T1000"]
OLDER += ["Quadro RTX 8000", "NVIDIA TITAN RTX", "NVIDIA GeForce GTX 1080"]
NEWER = ["NVIDIA RTX 2000 Ada Generation", "NVIDIA RTX A2000", "NVIDIA GeForce RTX 2050", "L4", "A100", "GPU"]


def test_bfloat16_by_a_gpus_name():
    assert [name for name in OLDER + NEWER if Hardware(1, gpu=name).has_bfloat16] == NEWER


@pytest.mark.parametrize(("name", "major"), [("NVIDIA CMP 50HX", 7), ("NVIDIA RTX 2000 Ada Generation", 8)])
def test_a_local_gpu_is_asked(monkeypatch, name, major):
    device = SimpleNamespace(name=name, major=major, total_memory=2**34)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(torch.cuda, "get_device_properties", lambda index: device)
    run = compose()
    assert backend_of(run).hardware(run).has_bfloat16 == (major == 8)


@pytest.mark.parametrize(
    ("gpu", "overrides", "message"),
    [
        ("T4", ["trainer.tf32=true"], "trainer.tf32: a T4 has no"),
        ("T4", ["model.attention=flash_attention_2"], "needs bfloat16"),
        ("H100", ["model.attention=flash_attention_2", "model.dtype=float32"], "needs bfloat16"),
    ],
)
def test_arithmetic_that_the_run_lacks_is_refused(gpu, overrides, message):
    assert any(message in finding.text for finding in check_hardware(compose(*overrides), Hardware(1, gpu=gpu)))


def test_generating_on_sharded_weights_gets_a_warning():
    (finding,) = check_combinations(compose("strategy=zero3", "trainer.ds3_gather_for_generation=false"))
    assert not finding.refuses
    assert "many times slower" in finding.text
    assert not list(check_combinations(compose("strategy=zero3")))


@pytest.mark.parametrize(
    ("hardware", "expected"),
    [
        (Hardware(1), []),
        (Hardware(1, cpu_has_bfloat16=True), ["fastest"]),
        (Hardware(1, gpu="T4", cpu_has_bfloat16=True), []),
        (Hardware(1, gpu="H100"), ["auto", "fastest"]),
    ],
)
def test_only_fastest_uses_a_cpus_bfloat16(hardware, expected):
    chosen = {dtype: compose(f"model.dtype={dtype}") for dtype in ("auto", "fastest", "float32")}
    assert [dtype for dtype, run in chosen.items() if run.computes_in_bfloat16(hardware.bfloat16_device)] == expected


@pytest.fixture
def ampere(monkeypatch):
    """The CPU stands in for such a GPU."""
    monkeypatch.setattr("grpo_recipes.engine.loading.bfloat16_device", lambda: "gpu")


def products_of(model):
    """Gathers the dtypes in which one layer computes."""
    dtypes = set()
    model.model.layers[0].mlp.up_proj.register_forward_hook(lambda _layer, _inputs, output: dtypes.add(output.dtype))
    return dtypes


@pytest.mark.parametrize(
    ("dtype", "shares", "expected"),
    [("auto", True, torch.bfloat16), ("auto", False, torch.bfloat16), ("float32", True, torch.float32)],
)
def test_full_fine_tuning_keeps_float32_weights_and_computes_in_bfloat16(ampere, toy, dtype, shares, expected):
    settings = ["strategy=full", f"model.dtype={dtype}", "trainer.beta=0.1", "trainer.learning_rate=1e-6"]
    with trainer_for(*toy, *settings, shares=shares) as trainer:
        policy, reference = products_of(trainer.model), products_of(trainer.ref_model)
        trainer.train()
    assert policy == reference == {expected}
    weight, before = (model.model.layers[0].mlp.up_proj.weight for model in (trainer.model, trainer.ref_model))
    assert weight.dtype == torch.float32
    assert (weight != before).float().mean() > 0.9
    assert trainer.state.log_history[0]["kl"] < 1e-4


def test_a_saved_model_answers_in_the_precision_in_which_it_trained(ampere, toy):
    run = runs.compose(*toy, "strategy=full")
    source = find_model(run.model.id, None)
    tokenizer = source.load_tokenizer(run)
    model = load_for_answering(run, source, tokenizer, torch.device("cpu"))
    dtypes = products_of(model)
    ModelAnswerer(run, model, tokenizer, None).complete([SimpleNamespace(prompt="user a b")])
    assert dtypes == {torch.bfloat16}


def test_continuous_batching_leaves_the_adapters_in_float32(ampere, toy, monkeypatch):
    def generate_batch(_model, prompts, **_):
        return {n: SimpleNamespace(generated_tokens=[5 + n % 2, 0]) for n in range(len(prompts))}

    monkeypatch.setattr("transformers.LlamaForCausalLM.generate_batch", generate_batch)
    with trainer_for(*toy, "trainer.use_transformers_continuous_batching=true") as trainer:
        trainer.train()
    assert {weight.dtype for weight in trainer.model.parameters() if weight.requires_grad} == {torch.float32}
