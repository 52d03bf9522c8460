import pytest
import torch
from transformers import AutoConfig
from trl.trainer.utils import add_fused_lm_head

from grpo_recipes import InputError, compose
from grpo_recipes.engine.sharing.decision import decide_from_shapes
from grpo_recipes.engine.sharing.probe import find_disagreement
from tests.support.models import FAMILIES, make_model


def decide(*overrides, family="llama", prompt_tokens=500, **config):
    return decide_from_shapes(compose(*overrides), AutoConfig.for_model(family, **config), prompt_tokens, prompt_tokens)


@pytest.mark.parametrize("family", FAMILIES)
def test_our_model_families_share(family):
    assert decide(family=family).enabled


@pytest.mark.parametrize(
    ("overrides", "model", "reason"),
    [
        (["model.attention=flash_attention_2"], {}, "flash_attention_2"),
        (["trainer.torch_compile_backend=inductor"], {}, "torch_compile"),
        ([], {"family": "mistral", "sliding_window": 600}, "sliding window of 600"),
        ([], {"family": "qwen3_next"}, "linear_attention"),
        ([], {"family": "mixtral"}, "load-balancing"),
        ([], {"family": "gemma3"}, "plain text decoder"),
        ([], {"attention_dropout": 0.1}, "dropout"),
    ],
)
def test_auto_takes_the_stock_path_where_sharing_is_wrong_and_true_is_refused(overrides, model, reason):
    sharing = decide(*overrides, **model)
    assert not sharing.enabled and reason in sharing.reason
    with pytest.raises(InputError, match=reason):
        decide(*overrides, "share_prompts=true", **model)


def test_a_window_that_is_not_exceeded_is_no_obstacle():
    assert decide(family="mistral", sliding_window=500 + 256).enabled


def test_long_completions_take_the_stock_path_unless_forced():
    long = "trainer.max_completion_length=2048"
    assert "completions are so long" in decide(long, prompt_tokens=50).reason
    assert not decide(long, prompt_tokens=50).enabled
    assert decide(long, "share_prompts=true", prompt_tokens=50).enabled
    assert not decide("share_prompts=false").enabled


def probe(model):
    add_fused_lm_head(model)
    return find_disagreement(model.eval(), model, [2, 7, 9, 3, 11, 4, 8, 15, 6, 10, 5], torch.device("cpu"))


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("family", FAMILIES)
def test_the_start_up_comparison_passes_sound_models(family, dtype):
    assert probe(make_model(family).to(dtype)) is None


def test_the_start_up_comparison_catches_models_that_the_shapes_let_through():
    assert "differed by" in probe(make_model("mistral", sliding_window=4))
    assert "comparison failed" in probe(make_model("gemma2", head_dim=8, attn_implementation="eager"))
