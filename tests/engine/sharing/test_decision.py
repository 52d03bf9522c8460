import pytest
import torch
from peft import LoraConfig, get_peft_model
from transformers import AutoConfig
from trl.trainer.utils import add_fused_lm_head

from grpo_recipes import InputError, compose
from grpo_recipes.engine.sharing.decision import decide_from_shapes
from grpo_recipes.engine.sharing.probe import find_disagreement, measure_difference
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
    assert not sharing.enabled
    assert reason in sharing.reason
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


PROMPT, CPU = [2, 7, 9, 3, 11, 4, 8, 15, 6, 10, 5], torch.device("cpu")


def probe(model):
    add_fused_lm_head(model)
    return find_disagreement(model.eval(), model, PROMPT, CPU)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("family", FAMILIES)
def test_the_start_up_comparison_passes_sound_models(family, dtype):
    assert probe(make_model(family).to(dtype)) is None


def test_the_start_up_comparison_catches_models_that_the_shapes_let_through():
    assert "differed by" in probe(make_model("mistral", sliding_window=4))
    assert "comparison failed" in probe(make_model("gemma2", head_dim=8, attn_implementation="eager"))


@pytest.mark.parametrize("kind", ["weights", "adapter", "autocast"])
def test_bfloat16s_rounding_stays_out_of_the_start_up_comparison(kind):
    model = base = make_model("smollm3").to(torch.float32 if kind == "autocast" else torch.bfloat16)
    add_fused_lm_head(base)
    if kind == "adapter":
        adapter = LoraConfig(target_modules="all-linear", init_lora_weights=False)
        model = get_peft_model(base, adapter, autocast_adapter_dtype=False)
    model.forward = torch.autocast("cpu")(model.forward)
    dtypes = [weight.dtype for weight in model.parameters()]
    assert measure_difference(model.eval(), base, PROMPT, CPU) < 1e-5
    assert [weight.dtype for weight in model.parameters()] == dtypes
    assert not torch.is_autocast_enabled("cpu")


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_a_model_that_mixes_in_a_little_of_the_previous_token_is_caught(dtype):
    model = make_model("llama").to(dtype)
    model.model.layers[0].mlp.register_forward_hook(lambda _mlp, _inputs, states: states + 0.05 * states.roll(1, 1))
    assert "differed by" in probe(model)
