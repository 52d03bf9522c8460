"""Prompts, settings and drafts for the tests of the decoder."""

import random

import torch
from peft import LoraConfig, get_peft_model
from transformers import GenerationConfig

from grpo_recipes.engine.decoding.generate import Generator
from grpo_recipes.engine.sharing.tree import MicroBatchLimit
from tests.support.models import WORDS

LIMIT = MicroBatchLimit(1024)


def uneven_prompts(count, repeats):
    chance = random.Random(0)
    prompts = [[2, 3, 4, *chance.choices(range(2, len(WORDS)), k=chance.randint(0, 30))] for _ in range(count)]
    return [prompt for prompt in prompts for _ in range(repeats)]


def config(**settings):
    return GenerationConfig(**{"max_new_tokens": 80, "eos_token_id": [0, 5], "pad_token_id": 0} | settings)


def with_lora(model, **settings):
    return get_peft_model(model, LoraConfig(r=4, target_modules="all-linear", init_lora_weights=False, **settings))


def stock(model, prompts, settings, seed=0):
    torch.manual_seed(seed)
    return Generator(None).generate(model, prompts, settings)


def ours(model, prompts, settings, seed=0, limit=LIMIT, **options):
    torch.manual_seed(seed)
    return Generator(limit, **options).generate(model, prompts, settings)


def computed(model):
    """A list that gains the number of tokens in each pass."""
    counts = []
    model.get_input_embeddings().register_forward_pre_hook(lambda _, inputs: counts.append(inputs[0].numel()))
    return counts
