"""Faults that are planted in a worker. A run takes `toy_faults.reward` as its reward, and TOY_FAULT names the fault."""

import os

from toy_task import share_of_answer


def reward(completion, example):
    return share_of_answer(completion, example)


def greedy_answers_are_printed():
    from grpo_recipes.evaluation.answerer import ModelAnswerer

    complete = ModelAnswerer.complete
    ModelAnswerer.complete = lambda self, rows: print(f"answering {len(rows)} rows") or complete(self, rows)


def uniforms_stay_on_the_cpu():
    from grpo_recipes.engine.decoding.sampling import Sampler

    invert = Sampler._invert
    Sampler._invert = lambda self, scores, uniforms: invert(self, scores, uniforms.cpu())


def noise_from_the_cpus_generator():
    import torch

    from grpo_recipes.engine.decoding.sampling import Sampler

    Sampler.after_pass = lambda self, completions: torch.rand(1, device="cuda", generator=torch.Generator())


def a_pass_reads_a_value():
    from grpo_recipes.engine.decoding.sampling import Sampler

    Sampler.after_pass = lambda self, completions: bool(completions.live.any())


def a_reward_loads_its_own_model():
    from transformers import AutoModelForCausalLM

    AutoModelForCausalLM.from_pretrained(os.environ["TOY_MODEL"]).to("cuda").train()


def the_hub_has_only_a_norm():
    """No other norm works on the GPU, neither the model's own nor the decoder's."""
    import kernels
    import torch
    from transformers.models.llama.modeling_llama import LlamaRMSNorm

    from grpo_recipes.engine.decoding import lean_layers

    usual = LlamaRMSNorm.forward

    class Norm(torch.nn.Module):
        can_torch_compile = True

        def forward(self, hidden_states):
            return usual(self, hidden_states)

    def load(repository):
        if "RMSNorm" not in repository.layer_name:
            raise FileNotFoundError
        return Norm

    def refuse(self, hidden_states):
        raise AssertionError("a norm has lost its kernel")

    kernels.LayerRepository.load, LlamaRMSNorm.forward, lean_layers.rms_norm = load, refuse, None


def _fail_in_the_probe(error, on_ranks):
    """In the first layer, so that under ZeRO-3 the other rank goes on to gather the second."""
    from grpo_recipes.engine.sharing.attention import TreeLayout

    def attend(*_):
        raise error

    if os.environ["RANK"] in on_ranks:
        TreeLayout.attend = attend


def one_rank_has_no_memory():
    import torch

    _fail_in_the_probe(torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 20.00 MiB"), ["1"])


def one_rank_has_a_device_error():
    _fail_in_the_probe(RuntimeError("CUDA error: CUBLAS_STATUS_NOT_SUPPORTED"), ["1"])


def the_model_has_its_own_attention():
    from grpo_recipes.engine.sharing.attention import UnsupportedAttention

    _fail_in_the_probe(UnsupportedAttention("the model's attention has terms of its own"), ["0", "1"])


if "RANK" in os.environ and "TOY_FAULT" in os.environ:
    globals()[os.environ["TOY_FAULT"]]()
