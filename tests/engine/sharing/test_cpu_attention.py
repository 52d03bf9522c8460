"""Attention in tiles gives what torch's own kernel gives, and is used only where it is quicker."""

import pytest
import torch
from torch.nn.functional import scaled_dot_product_attention
from trl.trainer.utils import add_fused_lm_head

from grpo_recipes.engine.sharing import blocks
from grpo_recipes.engine.sharing.cpu_attention import tiled_attention, tiling_pays
from grpo_recipes.engine.sharing.log_probs import shared_log_probs
from tests.support.models import make_model


def output_and_gradients(attend, states, direction):
    output = attend(*states)
    return [output, *torch.autograd.grad(output, states, direction.to(output.dtype))]


@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 1e-5), (torch.bfloat16, 0.02)])
@pytest.mark.parametrize("key_heads", [1, 2, 6])
@pytest.mark.parametrize(("tokens", "ancestors"), [(2, 0), (1, 1), (96, 0), (97, 30), (250, 250)])
def test_outputs_and_gradients_are_those_of_torchs_kernel(tokens, ancestors, key_heads, dtype, tolerance):
    torch.manual_seed(0)
    keys = tokens + ancestors
    sizes = [(tokens, 6, 24), (keys, key_heads, 24), (keys, key_heads, 16)]
    states = [torch.randn(1, *size).transpose(1, 2).requires_grad_() for size in sizes]
    direction, visible = torch.randn(1, 6, tokens, 16), torch.ones(tokens, keys).tril(ancestors).bool()

    def stock(*states):
        return scaled_dot_product_attention(*states, visible, scale=0.3, enable_gqa=True)

    def tiled(query, key, value):
        # Under autocast, rotary positions leave the queries and keys in float32.
        return tiled_attention(query, key, value.to(dtype), 0.3)

    results = (output_and_gradients(attend, states, direction) for attend in (tiled, stock))
    for actual, expected in zip(*results, strict=True):
        assert actual.shape == expected.shape
        assert (actual - expected).norm() < tolerance * expected.norm()


@pytest.mark.parametrize(("shared", "keys"), [(20, [129, 129, 129]), (110, [129, 148]), (70, [129, 188])])
def test_a_tree_in_tiles_has_the_gradients_of_its_rows_alone(monkeypatch, shared, keys):
    """Long branches are causal blocks, and short ones share a block with a mask."""
    asked = []
    monkeypatch.setattr(blocks, "tiling_pays", lambda value: asked.append(value.size(2)) or True)
    add_fused_lm_head(model := make_model("llama"))
    tokens, weights = torch.randint(16, (3, 130)), list(model.parameters())
    tokens[:, :shared], tokens[:, shared] = tokens[0, :shared], torch.arange(3)
    expected = model(tokens, labels=tokens, fused_lm_head=True).log_probs[:, -30:]
    actual, _ = shared_log_probs(model, model, tokens, torch.ones_like(tokens), 30)
    assert asked == keys * model.config.num_hidden_layers
    torch.testing.assert_close(actual, expected)
    gradients = (torch.autograd.grad(scores.sum(), weights) for scores in (actual, expected))
    torch.testing.assert_close(*gradients, rtol=1e-4, atol=1e-4)


def test_the_backward_pass_keeps_nothing_that_grows_with_the_square_of_the_length():
    states, kept = [torch.randn(1, 2, 500, 8, requires_grad=True) for _ in range(3)], []
    with torch.autograd.graph.saved_tensors_hooks(lambda saved: kept.append(saved.numel()), lambda _: None):
        tiled_attention(*states, 1.0)
    assert kept == [2 * 500 * 8] * 3


@pytest.mark.parametrize(
    ("instructions", "dtype", "pays"),
    [
        (["avx512_bf16"], torch.bfloat16, True),
        (["avx512_bf16"], torch.float32, False),
        (["avx512_bf16", "amx_tile"], torch.bfloat16, False),
        ([], torch.bfloat16, False),
    ],
)
def test_tiles_are_for_bfloat16_on_a_cpu_that_has_it_without_amx(monkeypatch, instructions, dtype, pays):
    monkeypatch.setattr(torch.cpu, "_is_avx512_bf16_supported", lambda: "avx512_bf16" in instructions)
    monkeypatch.setattr(torch.cpu, "_is_amx_tile_supported", lambda: "amx_tile" in instructions)
    assert tiling_pays(torch.zeros(1, dtype=dtype)) is pays
    assert not tiling_pays(torch.zeros(1, dtype=dtype, device="meta"))
