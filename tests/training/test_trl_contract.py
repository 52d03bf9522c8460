import hashlib
import inspect

import pytest
import trl

from grpo_recipes.training.trl_contract import TESTED_VERSION

# Our step replaces these or depends on what they do. After an upgrade, review each that changed and then update it.
REVIEWED = {
    "_generate_single_turn": "7f9123518aed",
    "_get_per_token_logps_and_entropies": "de2f13c4c5bf",
    "_prepare_inputs": "4e47f4c3b174",
    "_compute_loss": "0742a1e032d7",
    "training_step": "c1aef65ce2ad",
    "_generate": "156a2e7f61e2",
    "get_train_dataloader": "97d617b4a56c",
    "_get_train_sampler": "47e1e0a5e6a0",
    "_calculate_rewards": "c8d4aaddb1c1",
    "_generate_and_score_completions": "8e40454618ca",
    "log": "895307ed0c0c",
}
REVIEWED_SFT_LOSS = "e8cdc782d6ef"


def digest(method):
    return hashlib.sha256("".join(inspect.getsource(method).split()).encode()).hexdigest()[:12]


def test_the_installed_trl_is_the_reviewed_one():
    assert {name: digest(getattr(trl.GRPOTrainer, name)) for name in REVIEWED} == REVIEWED
    assert digest(trl.SFTTrainer.compute_loss) == REVIEWED_SFT_LOSS
    assert trl.__version__ == TESTED_VERSION


@pytest.mark.parametrize(("method", "status"), [("_calculate_rewards", 0), ("_generate_single_turn", 2)])
def test_only_a_changed_signature_refuses_a_launch(cli, toy, monkeypatch, method, status):
    monkeypatch.setattr(trl.GRPOTrainer, method, lambda self, conversations: 0)
    output = cli("check", *toy, status=status)
    assert (f"GRPOTrainer.{method} in the installed trl" in output) == bool(status)
