"""What one rank meets in the start-up comparison must not leave the other in a collective."""

import pytest

from tests.support import runs

pytestmark = pytest.mark.slow
STRATEGIES = {"lora": (), "zero3": ("strategy=zero3",)}
# A rank that is out of step waits for this long.
SETTINGS = ("backend.processes=2", "trainer.ddp_timeout=120", "trainer.max_steps=2", "eval.size=0")


@pytest.fixture
def train(toy, monkeypatch):
    def train(fault, strategy, status):
        monkeypatch.setenv("TOY_FAULT", fault)
        reward = "reward.terms.share._target_=toy_faults.reward"
        return runs.train(*toy, *SETTINGS, *STRATEGIES[strategy], reward, status=status).read_state()

    return train


@pytest.mark.parametrize("strategy", STRATEGIES)
def test_a_rank_without_memory_ends_the_run_with_that_reason(train, strategy):
    reason = train("one_rank_has_no_memory", strategy, "failed")["reason"]
    assert "CUDA out of memory" in reason
    assert "Lower batch.max_tokens" in reason


def test_all_ranks_give_up_sharing_when_it_fails_on_one(train):
    state = train("one_rank_has_a_device_error", "lora", "finished")
    assert not state["share_prompts"]
    assert "CUBLAS_STATUS_NOT_SUPPORTED" in state["share_prompts_reason"]


def test_under_zero3_a_failure_that_may_be_one_ranks_ends_the_run(train):
    reason = train("one_rank_has_a_device_error", "zero3", "failed")["reason"]
    assert "CUBLAS_STATUS_NOT_SUPPORTED" in reason
    assert "share_prompts=false" in reason


def test_under_zero3_a_model_that_cannot_share_trains_without(train):
    state = train("the_model_has_its_own_attention", "zero3", "finished")
    assert not state["share_prompts"]
    assert "terms of its own" in state["share_prompts_reason"]
