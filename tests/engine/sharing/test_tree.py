from unittest.mock import Mock

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.nn.functional import scaled_dot_product_attention
from trl.trainer.utils import add_fused_lm_head

from grpo_recipes.engine.sharing import blocks
from grpo_recipes.engine.sharing.log_probs import shared_log_probs
from grpo_recipes.engine.sharing.tree import MicroBatchLimit, build_tree, cut_into_micro_batches
from grpo_recipes.system.replaced import replaced
from tests.support.models import make_model

tokens = st.lists(st.sampled_from([1, 2, 300]), min_size=1, max_size=8).map(np.array)


def prefixes(sequences):
    return {tuple(sequence[: end + 1]) for sequence in sequences for end in range(len(sequence))}


@given(st.lists(tokens, min_size=1, max_size=8))
def test_a_tree_holds_each_prefix_once(sequences):
    tree = build_tree(sequences)
    assert len(tree.tokens) == len(prefixes(sequences))
    for sequence, path in zip(sequences, tree.paths, strict=True):
        assert tree.tokens[path].tolist() == sequence.tolist()
        assert tree.positions[path].tolist() == list(range(len(sequence)))


@pytest.mark.parametrize("batched", [False, True])
@given(
    st.lists(tokens, min_size=1, max_size=8), st.sampled_from([2, 6, 256]), st.sampled_from([0.25, 9]), st.booleans()
)
def test_tree_attention_and_its_gradients_equal_those_of_each_sequence_alone(
    batched, sequences, block_tokens, padding, builds_on_another
):
    earlier = build_tree([sequence[:2] for sequence in sequences])
    known = len(earlier.tokens) if builds_on_another else 0
    sequences = [np.append(sequence, 7) for sequence in sequences]
    tree = build_tree(sequences, earlier.paths if known else (), known)
    with replaced(blocks, "_BLOCK_TOKENS", block_tokens), replaced(blocks, "MOST_PADDING", padding):
        attention = blocks.BlockAttention(tree.branches, torch.device("cpu"), batched)
    torch.manual_seed(0)
    states = [torch.randn(1, heads, known + len(tree.tokens), 8, requires_grad=True) for heads in (4, 2, 2)]
    output = attention(states[0][:, :, known:], *states[1:], 0.3)
    actual, expected = [], []
    for path in tree.paths:
        alone = [each[:, :, path] for each in states]
        expected.append(scaled_dot_product_attention(*alone, is_causal=True, scale=0.3, enable_gqa=True))
        expected[-1] = expected[-1][:, :, path >= known]
        actual.append(output[:, :, path[path >= known] - known])
    actual, expected = torch.cat(actual, 2), torch.cat(expected, 2)
    torch.testing.assert_close(actual, expected)
    weights = torch.randn_like(expected)
    torch.testing.assert_close(*(torch.autograd.grad(each, states, weights) for each in (actual, expected)))


def test_on_a_gpu_the_calls_for_attention_do_not_grow_with_the_groups(monkeypatch):
    def calls(groups, batched):
        chance = np.random.default_rng(0)
        prompts = [chance.integers(999, size=chance.integers(300, 900)) for _ in range(groups)]
        rows = [np.append(each, chance.integers(999, size=chance.integers(20, 60))) for each in prompts * 8]
        tree = build_tree(rows)
        monkeypatch.setattr(blocks, "scaled_dot_product_attention", kernel := Mock(side_effect=lambda q, *_, **__: q))
        states = torch.zeros(1, 1, len(tree.tokens), 2)
        blocks.BlockAttention(tree.branches, torch.device("cpu"), batched)(states, states, states, 1)
        return kernel.call_count

    assert calls(16, batched=False) > 32
    assert max(calls(16, batched=True), calls(64, batched=True)) <= 7


@given(
    st.lists(st.tuples(tokens, st.lists(tokens, min_size=1, max_size=4)), min_size=1, max_size=4),
    st.integers(1, 60),
    st.none() | st.integers(1, 6),
)
def test_passes_cover_every_row_within_the_budget(groups, max_tokens, max_rows):
    prompts = [prompt for prompt, completions in groups for _ in completions]
    sequences = [np.concatenate([prompt, tail]) for prompt, completions in groups for tail in completions]
    micro_batches = cut_into_micro_batches(prompts, sequences, MicroBatchLimit(max_tokens, max_rows))
    assert sorted(row for rows in micro_batches for row in rows) == list(range(len(prompts)))
    for rows in micro_batches:
        assert len(rows) == 1 or len(prefixes(sequences[row] for row in rows)) <= max_tokens
        assert len(rows) <= (max_rows or len(prompts))
    for prompt in prompts:
        members = {row for row, other in enumerate(prompts) if other.tolist() == prompt.tolist()}
        if len(prefixes(sequences[row] for row in members)) <= max_tokens and len(members) <= (max_rows or 99):
            assert any(members <= set(rows) for rows in micro_batches)


def test_candidate_sets_from_vllm_normalise_as_in_trl():
    model = make_model("llama")
    add_fused_lm_head(model, temperature=0.7)
    input_ids = torch.tensor([[2, 3, 4, 5, 6], [2, 3, 4, 5, 7]])
    candidates = torch.tensor([[[5, 8, -1], [6, 7, 9]], [[5, 9, 10], [7, 6, -1]]])
    labels = torch.cat([torch.full((2, 3), -100), input_ids[:, 3:]], dim=1)
    support_ids = torch.cat([torch.full((2, 3, 3), -1), candidates], dim=1)
    expected = model(input_ids, labels=labels, support_ids=support_ids, fused_lm_head=True).log_probs[:, -2:]
    actual, _ = shared_log_probs(model, model, input_ids, torch.ones_like(input_ids), 2, candidates)
    torch.testing.assert_close(actual, expected)
