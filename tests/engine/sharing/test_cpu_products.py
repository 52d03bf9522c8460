"""oneDNN takes the large products of our own forward and backward passes, and nobody else's."""

from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from peft import LoraConfig, get_peft_model
from transformers import GenerationConfig
from trl.trainer.utils import add_fused_lm_head

from grpo_recipes.engine.decoding.generate import Generator
from grpo_recipes.engine.shape import CPU_TILE_WORDS
from grpo_recipes.engine.sharing import cpu_products
from grpo_recipes.engine.sharing.cpu_products import onednn_products
from grpo_recipes.engine.sharing.log_probs import shared_log_probs
from grpo_recipes.engine.sharing.tree import MicroBatchLimit
from tests.support.models import make_model

pytestmark = pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="this torch has no oneDNN")
WIDE = {"hidden_size": 128, "intermediate_size": 128, "num_key_value_heads": 4, "num_hidden_layers": 1}


@pytest.fixture
def products(monkeypatch):
    """Counts the products that the mode sees, by whether it sends them to oneDNN."""
    counts, suits = Counter(), cpu_products._suits_onednn

    def counted(left, right):
        counts[answer := suits(left, right)] += 1
        return answer

    monkeypatch.setattr(cpu_products, "_suits_onednn", counted)
    return counts


def test_both_passes_use_onednn_and_give_the_same_gradients(products):
    model = make_model("llama", **WIDE)
    tokens = torch.randint(16, (1, 256))
    expected = torch.autograd.grad(model(tokens, labels=tokens).loss, list(model.parameters()))
    with onednn_products(model), onednn_products(model):
        loss = model(tokens, labels=tokens).loss
        assert products == {True: 7, False: 1}  # The layer's seven projections, and the small head.
        actual = torch.autograd.grad(loss, list(model.parameters()))
    assert products[True] == 14
    torch.testing.assert_close(actual, expected)


def test_the_output_layer_takes_narrow_tiles_through_onednn_and_gives_trls_results(products):
    model = make_model("llama", **WIDE, vocab_size=2 * CPU_TILE_WORDS)
    add_fused_lm_head(model)
    tokens, weights = torch.randint(2 * CPU_TILE_WORDS, (1, 40)), list(model.parameters())
    expected = model(tokens, labels=tokens, fused_lm_head=True).log_probs[:, -30:]
    with onednn_products(model):
        actual, _ = shared_log_probs(model, model, tokens, torch.ones_like(tokens), 30)
        assert products[True] == 2
        gradients = torch.autograd.grad(actual.sum(), weights)
    assert products[True] == 6  # Each tile's logits again, and their gradient's way back.
    torch.testing.assert_close(actual, expected)
    torch.testing.assert_close(gradients, torch.autograd.grad(expected.sum(), weights), rtol=1e-4, atol=1e-4)


def test_other_threads_later_code_and_narrow_models_keep_torchs_product(products):
    square = torch.randn(256, 256)
    with onednn_products(make_model("llama", **WIDE)), ThreadPoolExecutor() as pool:
        pool.submit(torch.mm, square, square).result()
    torch.mm(square, square)
    with onednn_products(make_model("llama")):
        torch.mm(square, square)
    assert not products


@pytest.mark.parametrize("dora", [False, True])
def test_decoding_pays_for_the_mode_only_where_some_weights_are_not_packed(products, dora):
    model = get_peft_model(make_model("llama", **WIDE), LoraConfig(target_modules="all-linear", use_dora=dora))
    config = GenerationConfig(max_new_tokens=2, pad_token_id=0, eos_token_id=0)
    Generator(MicroBatchLimit(1024)).generate(model, [[5] * 257], config)
    assert bool(products) == bool(products[True]) == dora


@pytest.mark.slow
def test_a_4_bit_layer_uses_onednn_too(products):
    from bitsandbytes.nn import Linear4bit

    layer, states = Linear4bit(128, 128, bias=False, quant_type="nf4").to("cpu"), torch.randn(1, 256, 128)
    expected = layer(states)
    with onednn_products(make_model("llama", **WIDE)):
        actual = layer(states)
    assert products == {True: 1}
    torch.testing.assert_close(actual, expected)
