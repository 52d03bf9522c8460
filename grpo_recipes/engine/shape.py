"""A model's sizes, read from a copy that has no weights."""

import re
from dataclasses import dataclass
from typing import TYPE_CHECKING

from grpo_recipes.config.schema import Lora
from grpo_recipes.core.errors import InputError, first_line, suggestion
from grpo_recipes.run.run import Run

if TYPE_CHECKING:
    from transformers import PreTrainedConfig

# With shared prompts on a CPU, the output layer takes so many words at a time. Its temporaries then stay small.
CPU_TILE_WORDS = 2048
# The prompts' activations stay in memory until the update, and leave the rest of a micro-batch to their completions.
PROMPTS_SHARE = 0.75
# On a GPU, blocks of a tree's attention share a call for as long as that adds no larger share of padding.
MOST_PADDING = 0.25


@dataclass(frozen=True)
class Shape:
    """`adapter` counts the weights that LoRA trains, or would train, and `linear` those that can be quantized.

    `cached` is one token's keys and values, and `stored_size` the bytes of one weight in the model's files.
    """

    weights: int
    adapter: int
    linear: int
    layers: int
    hidden: int
    feed_forward: int
    query: int
    cached: int
    vocabulary: int
    stored_size: int


def model_shape(run: Run, model_config: "PreTrainedConfig") -> Shape:
    import torch
    from transformers import AutoModelForCausalLM

    try:
        with torch.device("meta"):
            model = AutoModelForCausalLM.from_config(model_config, trust_remote_code=run.trusts_remote_code)
    except (ValueError, ImportError, AssertionError) as error:
        raise InputError(f"model.id={run.model.id}: not a causal language model ({first_line(error)}).") from error
    layers = {
        name: module.weight.shape
        for name, module in model.named_modules()
        if type(module).__name__ in ("Linear", "Conv1D", "Embedding") and module is not model.get_output_embeddings()
    }
    embedding = {name for name, module in model.named_modules() if isinstance(module, torch.nn.Embedding)}
    lora, config = run.strategy.lora or Lora(), model_config.get_text_config()
    heads = getattr(config, "num_attention_heads", 1)
    head_size = getattr(config, "head_dim", None) or config.hidden_size // heads
    return Shape(
        weights=sum(weight.numel() for weight in model.parameters()),
        adapter=sum(lora.r * sum(layers[name]) for name in _adapted(lora, list(layers), embedding)),
        linear=sum(shape.numel() for name, shape in layers.items() if name not in embedding),
        layers=config.num_hidden_layers,
        hidden=config.hidden_size,
        feed_forward=getattr(config, "intermediate_size", None) or 4 * config.hidden_size,
        query=heads * head_size,
        cached=2 * config.num_hidden_layers * (getattr(config, "num_key_value_heads", None) or heads) * head_size,
        vocabulary=config.vocab_size,
        stored_size=model.dtype.itemsize,
    )


def _adapted(lora: Lora, names: list[str], embeddings: set[str]) -> list[str]:
    """PEFT reads a text as a pattern for the whole name, and a list as endings."""
    targets = lora.target_modules
    if targets == "all-linear":
        return [name for name in names if name not in embeddings]
    known = {name.rpartition(".")[2] for name in names}
    if isinstance(targets, list):
        found = {target: [name for name in names if f".{name}".endswith(f".{target}")] for target in targets}
    else:
        try:
            found = {targets: [name for name in names if re.fullmatch(targets, name)]}
        except re.error:
            found = {targets: []}
    for target, matches in found.items():
        if not matches and target != "lm_head":
            hint = f"Write [{target}] for a list." if target in known else suggestion(target, known)
            raise InputError(f"strategy.lora.target_modules: {target} matches no layer of this model. {hint}")
    return [name for matches in found.values() for name in matches]
