"""The tests for a GPU that need no download. Each also runs on the CPU, so that a GPU does not meet them untried."""

import statistics

import pytest
import torch

from grpo_recipes.engine.decoding.compiled import compiled_for
from grpo_recipes.engine.decoding.passes import QueuedPasses
from tests.support import runs
from tests.support.decoding import config, ours, stock, uneven_prompts, with_lora
from tests.support.gradients import assert_same_training
from tests.support.models import make_model

ON_A_GPU = pytest.param("cuda", marks=pytest.mark.gpu)
on_both = pytest.mark.parametrize("device", ["cpu", ON_A_GPU])


@on_both
def test_greedy_matches_generate(device):
    model, prompts = with_lora(make_model("smollm3")).eval().to(device), uneven_prompts(12, repeats=2)
    assert ours(model, prompts, config(), passes=QueuedPasses()) == stock(model, prompts, config())


@on_both
def test_samples_are_those_of_the_cpu_with_any_draft(device):
    model, prompts = make_model("qwen3").eval(), uneven_prompts(3, repeats=6)
    sampling = config(do_sample=True, top_p=0.9, max_new_tokens=30)
    expected = ours(model, prompts, sampling, draft_tokens=0)
    drafts = list(zip(prompts, expected, strict=True))
    assert ours(model.to(device), prompts, sampling, expected=drafts, passes=QueuedPasses()) == expected


@pytest.mark.gpu
def test_a_pass_never_waits_for_the_gpu(monkeypatch):
    from grpo_recipes.engine.decoding.loop import Loop

    one_pass, passes = Loop._one_pass, []

    def watched(*arguments):
        torch.cuda.set_sync_debug_mode("error")
        try:
            passes.append(one_pass(*arguments))
        finally:
            torch.cuda.set_sync_debug_mode("default")

    monkeypatch.setattr(Loop, "_one_pass", watched)
    ours(with_lora(make_model("llama")).eval().cuda(), uneven_prompts(2, repeats=4), config(do_sample=True))
    assert passes


@pytest.mark.gpu
@pytest.mark.parametrize("groups", [2, 64], ids=["one graph", "narrowing"])
def test_cuda_graphs_give_the_same_samples_and_follow_the_weights(groups):
    model, prompts = with_lora(make_model("llama")).eval().cuda(), uneven_prompts(groups, repeats=4)
    passes, sampling = compiled_for(model.device), config(do_sample=True, max_new_tokens=30)
    for _ in range(3):
        assert ours(model, prompts, sampling, passes=passes) == ours(model, prompts, sampling)
        for weight in model.parameters():
            weight.data.mul_(1.1)


@on_both
def test_loss_and_gradients_match_stock_trl(tiny_model, device):
    assert_same_training(tiny_model, lora=True, beta=0.1, use_cpu=device == "cpu")


@pytest.mark.slow
@on_both
def test_a_run_learns_in_the_fastest_arithmetic_that_the_device_has(toy, device):
    folder = runs.train(*toy, "model.dtype=fastest", "backend.processes=1")
    state, rewards = folder.read_state(), [line["reward"] for line in folder.read_metrics()]
    has_it = torch.cuda.is_bf16_supported(False) if device == "cuda" else torch.cpu._is_avx512_bf16_supported()
    assert (state["device"] == "cpu", state["share_prompts"]) == (device == "cpu", True)
    assert state["dtype"] == ("bfloat16" if has_it else "float32")
    assert statistics.fmean(rewards[-3:]) > statistics.fmean(rewards[:3]) + 0.3
