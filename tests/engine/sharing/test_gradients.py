from unittest.mock import Mock

import pytest
import torch

from grpo_recipes.engine.sharing.prefix_cache import NO_PREFIX
from grpo_recipes.engine.sharing.tree import MicroBatchLimit
from grpo_recipes.training.step import reference
from grpo_recipes.training.step.groups import Targets
from grpo_recipes.training.step.objectives import grpo
from tests.support import forking, gradients
from tests.support.gradients import assert_same_training
from tests.support.models import FAMILIES


@pytest.mark.slow
@pytest.mark.parametrize("beta", [0.0, 0.1])
@pytest.mark.parametrize("loss_type", ["grpo", "dapo", "dr_grpo"])
@pytest.mark.parametrize("lora", [False, True])
@pytest.mark.parametrize("family", FAMILIES)
def test_loss_and_gradients_match_stock_trl(tiny_models, family, lora, loss_type, beta):
    assert_same_training(
        tiny_models[family], lora=lora, loss_type=loss_type, beta=beta, silent=(1,), limit=MicroBatchLimit(60)
    )


@pytest.mark.parametrize(
    "settings",
    [
        {"num_iterations": 2},
        {"num_iterations": 2, "beta": 0.1, "lora": True, "loss_type": "grpo"},
        {"activation_checkpointing": True, "lora": True},
        {"activation_checkpointing": True, "activation_checkpointing_kwargs": {"use_reentrant": True}},
        {"mask_truncated_completions": True, "beta": 0.1, "loss_type": "grpo"},
        {"limit": MicroBatchLimit(1)},
        # The held prompts then serve several micro-batches, or only some of the prompts are held.
        {"limit": MicroBatchLimit(56), "beta": 0.1, "lora": True},
        {"limit": MicroBatchLimit(36), "beta": 0.1},
        {"limit": MicroBatchLimit(56), "beta": 0.1, "lora": True, "activation_checkpointing": True},
        {"disable_dropout": False},
        {"limit": MicroBatchLimit(1024, rows=3), "loss_type": "dr_grpo"},
        {"scale_rewards": "batch"},
        {"importance_sampling_level": "sequence", "loss_type": "luspo"},
        {"loss_type": "cispo"},
        {"loss_type": "sapo"},
        {"loss_type": "vespo"},
        {"pad_to_multiple_of": 16},
    ],
    ids=str,
)
@pytest.mark.oldest_torch
def test_other_settings_match_stock_trl(tiny_model, settings):
    assert_same_training(tiny_model, silent=(1,), **settings)


@pytest.mark.parametrize("aggregation", ["sum_then_normalize", "normalize_then_sum"])
@pytest.mark.parametrize("scale", ["group", "none"])
def test_several_terms_give_trls_advantages_also_where_some_do_not_apply(tiny_model, aggregation, scale):
    def first(row, ids):
        return None if len(ids) == 7 else sum(ids) % 5

    def second(row, ids):
        return None if len(ids) == 7 or row == 0 else len(ids)

    settings = {"multi_objective_aggregation": aggregation, "scale_rewards": scale}
    assert_same_training(tiny_model, more_rewards={"first": first, "second": second}, **settings)


@pytest.fixture
def unshuffled(monkeypatch):
    """TRL's cut is random, and the two trainers seed differently."""
    monkeypatch.setattr("trl.trainer.grpo_trainer.shuffle_sequence_dict", lambda batch: batch)
    monkeypatch.setattr("grpo_recipes.training.step.update.shuffle_sequence_dict", lambda batch: batch)


@pytest.mark.parametrize("settings", [{"loss_type": "bnpo"}, {"entropy_coef": 0.05}, {"top_entropy_quantile": 0.5}])
def test_losses_that_depend_on_the_cut_keep_trls_micro_batches(tiny_model, unshuffled, settings):
    assert_same_training(tiny_model, silent=(1,), **settings)


def test_without_sharing_a_step_is_trls(tiny_model, unshuffled):
    unshared = gradients.ours(gradients.fixed_completions, shares=False)
    assert_same_training(tiny_model, unshared, loss_type="bnpo", beta=0.1, num_iterations=2, pad_to_multiple_of=4)


@pytest.mark.parametrize("shares", [True, False])
def test_an_objective_may_give_each_token_an_advantage(tiny_model, shares):
    def only_where(is_learned):
        def objective(groups, normalization):
            usual = grpo(groups, normalization).advantages
            places = {each: range(len(each.completion.tokens)) for each in usual}
            return Targets({each: [usual[each] * is_learned(place) for place in places[each]] for each in usual})

        kind = gradients.ours(gradients.fixed_completions, shares=shares, objective=objective)
        return gradients.train(kind, tiny_model, max_steps=1, silent=(1,))[1][0]

    early, late = only_where(lambda place: place < 4), only_where(lambda place: place >= 4)
    (whole,) = gradients.train(gradients.Stock, tiny_model, max_steps=1, silent=(1,))[1]
    assert min(max(each.abs().max() for each in part.values()) for part in (early, late)) > 1e-3
    torch.testing.assert_close({name: early[name] + late[name] for name in whole}, whole, rtol=0, atol=2e-5)


def computed_tokens(model, **settings):
    logs, _ = gradients.train(gradients.Shared, model, **{"disable_dropout": False} | settings)
    return logs[0]["computed_tokens"]


def test_each_prompt_is_computed_once_and_rows_without_signal_not_at_all(tiny_model):
    prompt_tokens = [len(prompt.split()) for prompt in gradients.prompts(3)]
    everything = computed_tokens(tiny_model)
    assert everything <= sum(prompt_tokens) + 3 * gradients.GROUP * 8
    assert computed_tokens(tiny_model, silent=(2,)) <= everything - prompt_tokens[2] + 5
    assert (
        computed_tokens(tiny_model, silent=(2,), beta=0.1) == computed_tokens(tiny_model, beta=0.1) > 1.9 * everything
    )


@pytest.mark.parametrize("lora", [False, True])
def test_the_reference_reads_the_common_text_once_and_in_no_step(tiny_model, monkeypatch, lora):
    def tokens():
        logs, _ = gradients.train(gradients.Shared, tiny_model, beta=0.1, lora=lora)
        return [log["computed_tokens"] for log in logs[:2]]

    monkeypatch.setattr(reference, "states_of", passes := Mock(wraps=reference.states_of))
    reused = tokens()
    assert passes.call_count == 1
    monkeypatch.setattr(reference.Reference, "_common_states", lambda *_: NO_PREFIX)
    assert tokens() == [count + len(["system", "a", "b", "c", "user"]) for count in reused]


@pytest.mark.parametrize("settings", [{}, {"activation_checkpointing": True}], ids=str)
def test_generation_and_the_update_compute_each_prompt_once_between_them(tiny_model, settings):
    """Without `disable_dropout`, the two passes over a prompt would differ, so both are made."""
    once, twice = (
        gradients.train(gradients.ours(), tiny_model, disable_dropout=held, max_steps=1, **settings)
        for held in (True, False)
    )
    prompts = [prompt.split() for prompt in gradients.prompts(3)]
    nodes = len({tuple(prompt[:end]) for prompt in prompts for end in range(1, len(prompt))})
    assert twice[0][0]["computed_tokens"] - once[0][0]["computed_tokens"] == nodes
    torch.testing.assert_close(once[1], twice[1], rtol=0, atol=1e-5)


def test_a_step_without_any_signal_has_zero_gradients_and_no_entropy(tiny_model):
    logs, steps = gradients.train(gradients.Shared, tiny_model, silent=(0, 1, 2), disable_dropout=False)
    assert (logs[0]["computed_tokens"], logs[0]["grad_norm"], logs[0]["entropy"]) == (1, 0, None)
    assert not any(gradient.any() for gradient in steps[0].values())


def test_entropy_and_kl_do_not_depend_on_how_a_step_is_cut(tiny_model):
    whole, cut = (
        gradients.train(gradients.Shared, tiny_model, beta=0.1, limit=MicroBatchLimit(tokens))[0][1]
        for tokens in (1024, 30)
    )
    assert whole["kl"] > 0
    assert (cut["entropy"], cut["kl"]) == pytest.approx((whole["entropy"], whole["kl"]), rel=1e-3)


def test_signal_rate_counts_groups_even_when_rewards_are_scaled_by_batch(tiny_model):
    logs, _ = gradients.train(gradients.Shared, tiny_model, silent=(0,), scale_rewards="batch")
    assert logs[0]["signal_rate"] == pytest.approx(2 / 3)
    assert logs[0]["frac_reward_zero_std"] == 0


@pytest.mark.slow
@pytest.mark.parametrize("distributed", ["ddp", "zero2", "zero3"])
@pytest.mark.oldest_torch
def test_two_ranks_match_stock_trl(tiny_models, tmp_path, distributed):
    log = tmp_path / "log"
    statuses = forking.run_ranks(2, "tests.support.gradients", tiny_models["smollm3"], distributed, log=log)
    assert statuses == [0, 0], log.read_text()[-6000:]
    assert log.read_text().count("agrees:") == 16
