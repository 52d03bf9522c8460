"""Stands in for vLLM inside a training process, and does what its releases 0.26 to 0.28 do there.

As a program, it trains on each rank and saves what that rank sampled: `-m tests.support.vllm OVERRIDES`.
"""

import datetime
import json
import os
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from transformers import AutoConfig, AutoModel, AutoModelForCausalLM
from trl.generation import vllm_generation

from grpo_recipes.system import ranks
from grpo_recipes.worker.process import join_ranks
from tests.support.in_process import trainer_for

# The public fields that `vllm.SamplingParams` has in both 0.26 and 0.28.
SAMPLING_FIELDS = {
    *("n", "presence_penalty", "frequency_penalty", "repetition_penalty", "temperature", "top_p", "top_k", "min_p"),
    *("seed", "stop", "stop_token_ids", "ignore_eos", "max_tokens", "min_tokens", "logprobs", "prompt_logprobs"),
    *("logprob_token_ids", "flat_logprobs", "detokenize", "skip_special_tokens", "spaces_between_special_tokens"),
    *("include_stop_str_in_output", "output_kind", "skip_clone", "structured_outputs", "logit_bias", "bad_words"),
    *("allowed_token_ids", "extra_args", "skip_reading_prefix_cache", "thinking_token_budget", "repetition_detection"),
}


def sampling_params(**options):
    if unknown := options.keys() - SAMPLING_FIELDS:
        raise TypeError(f"Unexpected keyword argument {min(unknown)!r}")
    return SimpleNamespace(**options)


def support_torch_compile(cls):
    """The decorator that vLLM's transformers backend applies to transformers' own class."""
    init = cls.__init__

    def initialise(self, *arguments, **options):
        assert LLM.is_starting, "Current vLLM config is not set."
        init(self, *arguments, **options)
        self.do_not_compile = True

    cls.__init__ = initialise
    cls.__call__ = lambda self, *arguments, **options: self.do_not_compile and self.forward(*arguments, **options)


class LLM:
    is_starting = False

    def __init__(self, model, revision=None, **_):
        assert Path(model, "tokenizer_config.json").exists()
        config, LLM.is_starting = AutoConfig.from_pretrained(model), True
        if config.model_type == "smollm3":
            with torch.device("meta"):
                support_torch_compile(type(AutoModel.from_config(config).get_decoder()))
        self.model = AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16).requires_grad_(False)
        self.revision, self.sampled, self.limits, LLM.is_starting = revision, [], [], False
        self.llm_engine = self.model_executor = self.driver_worker = self
        self.model_runner = SimpleNamespace(model=self)

    def load_weights(self, weights):
        for name, weight in weights:
            self.model.get_parameter(name).copy_(weight)

    def reset_prefix_cache(self):
        pass

    def generate(self, prompts, sampling_params, **_):
        self.limits.append(sampling_params.max_tokens)
        return [self._sample(prompt["prompt_token_ids"], sampling_params) for prompt in prompts]

    def _sample(self, prompt, params):
        # A request without a seed gets one from numpy's global generator.
        generator, tokens, logprobs = torch.Generator().manual_seed(np.random.randint(2**62)), [], []
        while len(tokens) < params.max_tokens and not set(tokens) & set(params.stop_token_ids):
            logits = self.model(torch.tensor([prompt + tokens])).logits[0, -1].float() / params.temperature
            tokens.append(token := torch.multinomial(logits.softmax(-1), 1, generator=generator).item())
            logprobs.append({token: SimpleNamespace(rank=1, logprob=logits.log_softmax(-1)[token].item())})
        self.sampled.append(tokens)
        return SimpleNamespace(prompt_token_ids=prompt, outputs=[SimpleNamespace(token_ids=tokens, logprobs=logprobs)])


def install(monkeypatch):
    monkeypatch.setattr(vllm_generation, "is_vllm_available", lambda min_version=None: not min_version)
    monkeypatch.setattr(vllm_generation, "LLM", LLM, raising=False)
    monkeypatch.setattr(vllm_generation, "SamplingParams", sampling_params, raising=False)


if __name__ == "__main__":
    install(pytest.MonkeyPatch())
    join_ranks(True, datetime.timedelta(minutes=3))
    with trainer_for(*sys.argv[1:]) as trainer:
        trainer.train()
        assert all(hasattr(weight, "ds_tensor") for weight in trainer.ref_model.parameters())
        AutoModel.from_config(trainer.model.config)  # As a later stage would.
        found = {"sampled": trainer.vllm_generation.llm.sampled, "steps": trainer.state.log_history[:-1]}
        Path(trainer.args.output_dir, f"{ranks.rank()}.json").write_text(json.dumps(found))
    ranks.barrier()
    os._exit(0)
