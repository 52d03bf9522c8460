import random
from collections import Counter

import pytest
import torch
from peft import LoraConfig, get_peft_model
from transformers import GenerationConfig

from grpo_recipes.engine.sharing.generate import generate, needs_own_loop
from grpo_recipes.engine.sharing.tree import MicroBatchLimit
from tests.support.models import FAMILIES, WORDS, make_model


def uneven_prompts(count, repeats):
    chance = random.Random(0)
    prompts = [[2, 3, 4, *chance.choices(range(2, len(WORDS)), k=chance.randint(0, 30))] for _ in range(count)]
    return [prompt for prompt in prompts for _ in range(repeats)]


def config(**settings):
    return GenerationConfig(**{"max_new_tokens": 80, "eos_token_id": [0, 5], "pad_token_id": 0} | settings)


def with_lora(model, **settings):
    return get_peft_model(model, LoraConfig(r=4, target_modules="all-linear", init_lora_weights=False, **settings))


@pytest.mark.parametrize("lora", [False, True])
@pytest.mark.parametrize("family", FAMILIES)
def test_greedy_matches_generate_token_for_token(family, lora):
    model = (with_lora(make_model(family)) if lora else make_model(family)).eval()
    prompts, greedy = uneven_prompts(24, repeats=2), config(do_sample=False, repetition_penalty=1.05)
    expected = generate(model, prompts, greedy, None)
    assert len({len(row) for row in expected}) > 2, "rows should finish at different times"
    assert generate(model, prompts, greedy, MicroBatchLimit(50)) == expected


@pytest.mark.parametrize(
    "settings",
    [
        {"temperature": 0.7, "top_k": 0, "repetition_penalty": 1.3, "renormalize_logits": True},
        {"top_k": 4},
        {"top_p": 0.8, "top_k": 0},
        {"min_p": 0.2, "top_k": 0},
        {"min_new_tokens": 70, "suppress_tokens": [7], "no_repeat_ngram_size": 4},
    ],
    ids=str,
)
def test_sampling_draws_from_the_same_probabilities_at_every_step(monkeypatch, settings):
    """With one source of randomness for both, equal probabilities give equal text."""
    monkeypatch.setattr(
        "grpo_recipes.engine.sharing.generate._draw", lambda chances: torch.multinomial(chances, 1)[:, 0]
    )
    model, prompts = with_lora(make_model("qwen3")).eval(), uneven_prompts(3, repeats=6)[1:]
    completions = []
    for limit in (None, MicroBatchLimit(1024)):
        torch.manual_seed(0)
        completions.append(generate(model, prompts, config(do_sample=True, **settings), limit))
    assert completions[0] == completions[1]
    assert len({tuple(row) for row in completions[0]}) > 3, "the comparison would be empty"


def test_sampled_text_has_the_distribution_of_generate():
    model, prompts = make_model("llama").eval(), uneven_prompts(1, repeats=6000)

    def counts(limit, temperature):
        torch.manual_seed(1 if limit else 2)
        sampling = config(do_sample=True, temperature=temperature, top_k=5, max_new_tokens=2)
        return Counter(map(tuple, generate(model, prompts, sampling, limit)))

    def chi_square_per_outcome(first, second):
        outcomes = first.keys() | second.keys()
        return sum((first[key] - second[key]) ** 2 / (first[key] + second[key]) for key in outcomes) / len(outcomes)

    stock = counts(None, 0.7)
    shared = counts(MicroBatchLimit(1024), 0.7)
    assert shared.keys() == stock.keys()
    assert chi_square_per_outcome(stock, shared) < 2
    assert chi_square_per_outcome(stock, counts(MicroBatchLimit(1024), 1.2)) > 2


def test_prompts_are_prefilled_once_and_finished_rows_are_not_computed():
    model, prompts = make_model("llama").eval(), uneven_prompts(3, repeats=8)
    computed = []
    model.get_input_embeddings().register_forward_pre_hook(lambda _, inputs: computed.append(inputs[0].numel()))
    torch.manual_seed(0)
    completions = generate(model, prompts, config(do_sample=True), MicroBatchLimit(1024))
    assert computed[0] == len({tuple(prompt[: end + 1]) for prompt in prompts for end in range(len(prompt))})
    assert sum(computed[1:]) == sum(len(row) - 1 for row in completions)


@pytest.mark.parametrize("settings", [{}, {"use_dora": True}, {"use_rslora": True}])
def test_decoding_follows_the_adapter_and_leaves_the_model_untouched(settings):
    model = with_lora(make_model("llama"), **settings).eval()
    prompts, greedy = uneven_prompts(4, repeats=1), config(do_sample=False, max_new_tokens=12)
    before = {name: weight.clone() for name, weight in model.state_dict().items()}
    assert generate(model, prompts, greedy, MicroBatchLimit(1024)) == generate(model, prompts, greedy, None)
    torch.testing.assert_close(model.state_dict(), before, rtol=0, atol=0)
    assert not any("forward" in vars(module) for module in model.modules())
    assert model.config._attn_implementation == "sdpa"


def test_beam_search_and_guidance_are_left_to_transformers():
    assert needs_own_loop(config(num_beams=2))
    assert needs_own_loop(config(guidance_scale=1.5))
    assert not needs_own_loop(config(do_sample=True, top_p=0.9))
