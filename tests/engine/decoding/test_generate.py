import pytest
import torch

from grpo_recipes.engine.decoding.cache import GroupCache
from grpo_recipes.engine.decoding.completions import arrange
from grpo_recipes.engine.decoding.generate import Generator, needs_own_loop
from grpo_recipes.engine.decoding.passes import ExactPasses, QueuedPasses
from grpo_recipes.engine.sharing.tree import MicroBatchLimit
from tests.support.decoding import LIMIT, computed, config, ours, stock, uneven_prompts, with_lora
from tests.support.models import FAMILIES, make_model

both_paces = pytest.mark.parametrize("passes", [ExactPasses(), QueuedPasses()], ids=["exact", "queued"])


@both_paces
@pytest.mark.parametrize("lora", [False, True])
@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.oldest_torch
def test_greedy_matches_generate_token_for_token(family, lora, passes):
    model = (with_lora(make_model(family)) if lora else make_model(family)).eval()
    prompts, greedy = uneven_prompts(24, repeats=2), config(do_sample=False, repetition_penalty=1.05)
    expected = stock(model, prompts, greedy)
    assert len({len(row) for row in expected}) > 2, "rows should finish at different times"
    assert ours(model, prompts, greedy, limit=MicroBatchLimit(50), passes=passes) == expected


@both_paces
@pytest.mark.parametrize("room", [1, 2, 13])
def test_prompts_of_one_token_prompts_within_prompts_and_a_model_with_no_stop_token(room, passes):
    model, greedy = make_model("llama", eos_token_id=None).eval(), config(max_new_tokens=room, eos_token_id=None)
    for prompts in ([[7]], [[7], [7, 8], [7, 8, 9], [0], [7, 8], [3, 5]]):
        assert ours(model, prompts, greedy, passes=passes) == stock(model, prompts, greedy)


@both_paces
def test_a_model_with_learned_positions_is_never_asked_for_one_beyond_them(passes):
    model = make_model("gpt2", max_position_embeddings=12).eval()
    prompts, greedy = [[2, 3, 4, 6], [7, 8, 9, 3]], config(max_new_tokens=9, eos_token_id=99)
    assert ours(model, prompts, greedy, passes=passes) == stock(model, prompts, greedy)


@both_paces
@pytest.mark.parametrize(
    "settings",
    [
        {"temperature": 0.7, "top_k": 0, "repetition_penalty": 1.3, "renormalize_logits": True},
        {"top_k": 3, "temperature": 1.5},
        {"top_p": 0.8, "top_k": 0},
        {"min_p": 0.2, "top_k": 0, "suppress_tokens": [7]},
        {"typical_p": 0.5, "epsilon_cutoff": 0.02, "eta_cutoff": 0.02},
        {"min_new_tokens": 30, "no_repeat_ngram_size": 4},
        {"bad_words_ids": [[7, 8]], "forced_eos_token_id": 0, "encoder_repetition_penalty": 1.2, "max_time": 600},
    ],
    ids=str,
)
@pytest.mark.oldest_torch
def test_sampling_draws_what_generate_draws_from_the_same_random_numbers(monkeypatch, settings, passes):
    def multinomial(chances, num_samples):
        cumulative = chances.cumsum(-1, dtype=torch.float64)
        return torch.searchsorted(cumulative, torch.rand_like(cumulative[:, -1:]) * cumulative[:, -1:], right=True)

    monkeypatch.setattr(torch, "multinomial", multinomial)
    model, prompts = with_lora(make_model("qwen3")).eval(), uneven_prompts(3, repeats=6)[1:]
    sampling = config(do_sample=True, max_new_tokens=40, **settings)
    expected, next_number = stock(model, prompts, sampling), torch.rand(1)
    assert len({tuple(row) for row in expected}) > 3, "the comparison would be empty"
    right = list(zip(prompts, expected, strict=True))
    wrong = [(prompt, [token if n % 3 else 0 if n % 2 else 9 for n, token in enumerate(row)]) for prompt, row in right]
    for options in ({"draft_tokens": 0}, {"expected": right}, {"expected": wrong}):
        assert ours(model, prompts, sampling, passes=passes, **options) == expected
        assert torch.rand(1) == next_number


def test_each_distinct_beginning_is_computed_once_and_finished_rows_not_at_all():
    model, prompts = make_model("llama").eval(), uneven_prompts(3, repeats=8)
    counts = computed(model)
    completions = ours(model, prompts, config(do_sample=True, top_k=2, max_new_tokens=10), draft_tokens=0)
    assert counts[0] == len({tuple(prompt[:end]) for prompt in prompts for end in range(1, len(prompt))})
    beginnings = {
        (*prompt, *row[:end]) for prompt, row in zip(prompts, completions, strict=True) for end in range(len(row))
    }
    assert sum(counts[1:]) == len(beginnings) < 0.9 * sum(map(len, completions))


@both_paces
def test_a_later_turn_computes_only_what_is_new(passes):
    model, contexts = make_model("llama").eval(), uneven_prompts(3, repeats=4)
    generator, counts = Generator(LIMIT, remembers=True, passes=passes), computed(model)
    sampling = config(do_sample=True, top_k=3, max_new_tokens=40)
    for turn in range(4):
        expected = ours(model, contexts, sampling, seed=turn)
        counts.clear()
        torch.manual_seed(turn)
        assert generator.generate(model, contexts, sampling) == expected
        # The reply's last token and the result, whose own last token the first pass reads.
        assert not turn or counts[0] <= 3 * len(contexts)
        contexts = [[*context, *reply, 7, 8, 9] for context, reply in zip(contexts, expected, strict=True)][1:]


@pytest.mark.parametrize("repeats", [1, 3])
@pytest.mark.parametrize("family", ["smollm3", "gpt2"])
def test_a_long_text_that_all_prompts_begin_with_is_kept_once_from_turn_to_turn(monkeypatch, family, repeats):
    model, greedy = make_model(family).eval(), config(max_new_tokens=10)
    tools = [2 + token * token % 11 for token in range(90)]
    # The last one has nothing of its own but the token that the first pass reads.
    contexts = [*([*tools, *prompt[3:9], 4] for prompt in uneven_prompts(6, repeats)), [*tools, 9]]
    slots, layout = [], GroupCache.layout
    monkeypatch.setattr(GroupCache, "layout", lambda self, *given: slots.append(self._slots) or layout(self, *given))
    generator, counts = Generator(MicroBatchLimit(100), draft_tokens=3, remembers=True), computed(model)
    for turn in range(2):
        expected = stock(model, contexts, greedy)
        counts.clear()
        assert generator.generate(model, contexts, greedy) == expected
        assert not turn or counts[0] <= 3 * len(contexts)
        contexts = [[*context, *reply, 7, 8, 9] for context, reply in zip(contexts, expected, strict=True)]
    assert max(slots) < len(tools)


def test_a_prompt_with_many_rows_does_not_widen_every_group():
    assert [len(group.rows) for group in arrange(uneven_prompts(4, repeats=8), room=64)] == [8] * 4
    assert {len(group.rows) for group in arrange([[2]] * 8 + uneven_prompts(20, repeats=1), room=64)} == {1}


@pytest.mark.parametrize("settings", [{}, {"use_dora": True}, {"use_rslora": True}])
@pytest.mark.parametrize("packed", [False, True])
def test_decoding_follows_the_adapter_and_leaves_the_model_untouched(monkeypatch, settings, packed):
    monkeypatch.setattr("grpo_recipes.engine.decoding.lean_layers._packing_pays", lambda model: packed)
    model = with_lora(make_model("llama"), **settings).eval()
    prompts, greedy = uneven_prompts(4, repeats=1), config(do_sample=False, max_new_tokens=12)
    before = {name: weight.clone() for name, weight in model.state_dict().items()}
    assert ours(model, prompts, greedy) == stock(model, prompts, greedy)
    torch.testing.assert_close(model.state_dict(), before, rtol=0, atol=0)
    assert not any("forward" in vars(module) for module in model.modules())
    assert model.config._attn_implementation == "sdpa"


@pytest.mark.parametrize("family", ["llama", "mistral", "phi3", "qwen2", "qwen3", "smollm3", "granite", "gemma"])
def test_norms_with_learned_weights_are_computed_as_the_model_does(family):
    model = make_model(family, head_dim=8).eval()
    for name, weight in model.named_parameters():
        if "norm" in name:
            weight.data.uniform_(0.5, 3)
    prompts, greedy = uneven_prompts(6, repeats=1), config(max_new_tokens=8)
    assert ours(model, prompts, greedy) == stock(model, prompts, greedy)


@both_paces
def test_a_model_that_gives_no_probabilities_is_an_error(passes):
    model = make_model("llama").eval()
    model.lm_head.weight.data[3] = torch.nan
    with pytest.raises(RuntimeError, match="non-finite probabilities"):
        ours(model, uneven_prompts(1, repeats=2), config(do_sample=True), passes=passes)


def test_beam_search_and_guidance_are_left_to_transformers():
    assert needs_own_loop(config(num_beams=2))
    assert needs_own_loop(config(guidance_scale=1.5))
    assert not needs_own_loop(config(do_sample=True, top_p=0.9))
