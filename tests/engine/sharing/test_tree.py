import numpy as np
import torch
from hypothesis import given
from hypothesis import strategies as st
from trl.trainer.utils import add_fused_lm_head

from grpo_recipes.engine.sharing import attention
from grpo_recipes.engine.sharing.log_probs import shared_log_probs
from grpo_recipes.engine.sharing.tree import MicroBatchLimit, build_tree, cut_into_micro_batches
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


@given(st.lists(tokens, min_size=1, max_size=8), st.sampled_from([2, 6, 256]))
def test_tree_attention_equals_causal_attention_on_each_sequence(sequences, block_tokens):
    tree = build_tree(sequences)
    default, attention._BLOCK_TOKENS = attention._BLOCK_TOKENS, block_tokens
    try:
        layout = attention.TreeLayout(tree, torch.device("cpu"))
    finally:
        attention._BLOCK_TOKENS = default
    torch.manual_seed(0)
    query, key, value = (torch.randn(1, heads, len(tree.tokens), 8) for heads in (4, 2, 2))
    output = layout.attend(0, query, key, value, 0.3)
    for path in tree.paths:
        alone = [states[:, :, path] for states in (query, key, value)]
        expected = torch.nn.functional.scaled_dot_product_attention(*alone, is_causal=True, scale=0.3, enable_gqa=True)
        torch.testing.assert_close(output[:, :, path], expected)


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
