"""Chooses between shared prompts and stock TRL. Only settings and shapes count, so all ranks and resumes agree."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

from grpo_recipes.core.errors import InputError
from grpo_recipes.run.run import Run

if TYPE_CHECKING:
    from transformers import PreTrainedConfig

_LEAST_SAVING = 0.1
_KNOWN_LAYERS = {"full_attention", "sliding_attention"}


@dataclass(frozen=True)
class Sharing:
    enabled: bool
    reason: str


def decide_from_shapes(
    run: Run, model_config: "PreTrainedConfig", mean_prompt_tokens: int, longest_prompt_tokens: int
) -> Sharing:
    if run.share_prompts is False:
        return Sharing(False, "share_prompts=false")
    obstacle = _obstacle(run, model_config, longest_prompt_tokens + run.max_completion_tokens)
    if obstacle:
        return fall_back(run, obstacle)
    repeated = (1 - 1 / run.group_size) * mean_prompt_tokens / (mean_prompt_tokens + run.max_completion_tokens)
    if repeated < _LEAST_SAVING and run.share_prompts == "auto":
        return Sharing(False, f"completions are so long that repeated prompts may be only {repeated:.0%} of the tokens")
    return Sharing(True, f"repeated prompts would be {repeated:.0%} or more of the tokens")


def fall_back(run: Run, obstacle: str) -> Sharing:
    if run.share_prompts is True:
        raise InputError(f"share_prompts=true would be wrong here: {obstacle}. Use share_prompts=auto.")
    return Sharing(False, obstacle)


def _obstacle(run: Run, config: "PreTrainedConfig", longest_sequence: int) -> str | None:
    if run.model.attention != "sdpa":
        return f"model.attention={run.model.attention} is not sdpa, the kernel that takes our masks"
    if config.get_text_config() is not config or getattr(config, "is_encoder_decoder", False):
        return "the model is not a plain text decoder"
    layers = getattr(config, "layer_types", None)
    unknown = set(layers or ()) - _KNOWN_LAYERS
    if unknown:
        return f"the model has {min(unknown)} layers, which take no attention mask"
    window = getattr(config, "sliding_window", None)
    if window and (not layers or "sliding_attention" in layers) and longest_sequence > window:
        return f"sequences of {longest_sequence} tokens exceed the model's sliding window of {window}"
    if (getattr(config, "rope_parameters", None) or {}).get("rope_type") in ("dynamic", "longrope"):
        return "the model's position encoding depends on the length of the batch"
    balancing = run.trainer.get("router_aux_loss_coef")
    if balancing is None:
        balancing = getattr(config, "router_aux_loss_coef", 0)
    if balancing:
        return "the experts' load-balancing loss counts every copy of a prompt (trainer.router_aux_loss_coef)"
    if getattr(config, "attention_dropout", 0) or run.trainer.get("neftune_noise_alpha"):
        return "attention dropout and NEFTune draw other noise for each copy of a prompt"
    if run.compiles_model:
        return "trainer.torch_compile would recompile for every tree's shape"
    return None
