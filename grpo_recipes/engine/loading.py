"""Loads a model's weights in the right dtype, with its adapter and its stop tokens."""

import dataclasses
import functools

import torch
from peft import LoraConfig, PeftModel
from transformers import AutoModelForCausalLM, BitsAndBytesConfig, PreTrainedModel, PreTrainedTokenizerBase
from trl.chat_template_utils import get_chat_template_end_of_turn_token_id

from grpo_recipes.chat.families import family_of
from grpo_recipes.core.hardware import Bfloat16Device
from grpo_recipes.run.adapters import own_embeddings
from grpo_recipes.run.models import ModelSource
from grpo_recipes.run.run import Run
from grpo_recipes.run.training_history import trained_on, write_fingerprints
from grpo_recipes.system import ranks
from grpo_recipes.system.host import cpu_has_bfloat16


def bfloat16_device() -> Bfloat16Device:
    if torch.cuda.is_available():
        return "gpu" if torch.cuda.is_bf16_supported(including_emulation=False) else None
    return "cpu" if cpu_has_bfloat16() else None


def choose_dtype(run: Run) -> torch.dtype:
    return torch.bfloat16 if run.in_bfloat16(bfloat16_device()) else torch.float32


def mixed_precision(run: Run) -> torch.autocast:
    """For float32 weights that compute in bfloat16. Around a whole generation, it casts each weight only once."""
    mixed = run.computes_in_bfloat16(bfloat16_device()) and choose_dtype(run) == torch.float32
    return torch.autocast("cuda" if torch.cuda.is_available() else "cpu", torch.bfloat16, enabled=mixed)


def loading_options(run: Run, source: ModelSource) -> dict[str, object]:
    return {
        "use_kernels": False,
        **(run.trainer.get("model_init_kwargs") or {}),
        "revision": source.revision,
        "dtype": choose_dtype(run),
        "attn_implementation": run.model.attention,
        "trust_remote_code": run.trusts_remote_code,
        "device_map": None,
    }


def quantized(bits: str, dtype: torch.dtype) -> dict[str, object]:
    """More loading options. Such weights cannot be moved afterwards, so they are loaded onto this rank's device."""
    if bits == "none":
        return {}
    four = {"load_in_4bit": True, "bnb_4bit_quant_type": "nf4", "bnb_4bit_use_double_quant": True}
    config = BitsAndBytesConfig(**four if bits == "4bit" else {"load_in_8bit": True}, bnb_4bit_compute_dtype=dtype)
    device = torch.cuda.current_device() if torch.cuda.is_available() else "cpu"
    return {"quantization_config": config, "device_map": {"": device}}


def stop_tokens(run: Run, tokenizer: PreTrainedTokenizerBase, declared: int | list[int] | None) -> list[int]:
    """TRL adds the template's end of turn only for prompts that it renders itself."""
    stops = [tokenizer.eos_token_id, *(declared if isinstance(declared, list) else [declared])]
    stops += [get_chat_template_end_of_turn_token_id(tokenizer), *end_tokens(run, tokenizer)]
    return [token for token in dict.fromkeys(stops) if token is not None]


def end_tokens(run: Run, tokenizer: PreTrainedTokenizerBase) -> tuple[int, int]:
    """The token that ends a reply in words, and the one that ends a reply with calls."""
    family, added = family_of(run.reward.call_syntax), tokenizer.get_added_vocab()
    usual = get_chat_template_end_of_turn_token_id(tokenizer)
    usual = tokenizer.eos_token_id if usual is None else usual
    return added.get(family.after_words, usual), added.get(family.after_calls, usual)


def load_model(
    run: Run, source: ModelSource, tokenizer: PreTrainedTokenizerBase, trainable: bool
) -> PreTrainedModel | PeftModel:
    model = _load_base(run, source, choose_dtype(run))
    model.generation_config.eos_token_id = stop_tokens(run, tokenizer, model.generation_config.eos_token_id)
    # Some models ship with the cache off, which would make stock generation quadratic.
    model.generation_config.use_cache = True
    if not source.adapter:
        return model
    # ZeRO-3 cannot gather mixed dtypes; it keeps float32 master weights of its own.
    upcast = not (trainable and run.strategy.deepspeed)
    adapted = PeftModel.from_pretrained(model, source.adapter, is_trainable=trainable, autocast_adapter_dtype=upcast)
    if own_embeddings(source.adapter):
        # PEFT would save them only if their size differs from what the Hub says of the base model, and never offline.
        adapted.save_pretrained = functools.partial(adapted.save_pretrained, save_embedding_layers=True)
    return adapted


def lora_config(run: Run, source: ModelSource) -> LoraConfig | None:
    """None if there is no new adapter to make."""
    lora = run.strategy.lora
    if source.adapter or not lora:
        return None
    return LoraConfig(
        task_type="CAUSAL_LM",
        r=lora.r,
        lora_alpha=lora.alpha,
        target_modules=lora.target_modules,
        revision=source.revision,
    )


def load_for_answering(
    run: Run, source: ModelSource, tokenizer: PreTrainedTokenizerBase, device: torch.device
) -> PreTrainedModel | PeftModel:
    model = load_model(run, source, tokenizer, trainable=False).eval()
    return model.to(device) if run.model.quantization == "none" else model


def merged_model(run: Run, source: ModelSource) -> PreTrainedModel:
    """In float32, with any adapter in its weights. After QLoRA those are the rounded ones, which it learned on."""
    model = _load_base(run, source, torch.float32)
    model = model if run.model.quantization == "none" else model.dequantize().float()
    return PeftModel.from_pretrained(model, source.adapter).merge_and_unload() if source.adapter else model


def merge_adapter(run: Run, source: ModelSource) -> ModelSource:
    """Training every weight needs the adapter in the weights, on disk, where the reference model loads from too."""
    merged = run.folder.merged_base
    if ranks.keeps_disk():
        merged_model(run, source).save_pretrained(merged)
        source.load_tokenizer(run).save_pretrained(merged)  # vLLM looks for it there.
        write_fingerprints(merged, trained_on(source))
    ranks.barrier()
    return dataclasses.replace(source, base=str(merged), revision=None, adapter=None)


def _load_base(run: Run, source: ModelSource, dtype: torch.dtype) -> PreTrainedModel:
    options = loading_options(run, source) | {"dtype": dtype} | quantized(run.model.quantization, dtype)
    model = AutoModelForCausalLM.from_pretrained(source.base, **options)
    embeddings = own_embeddings(source.adapter)
    if embeddings:
        model.resize_token_embeddings(max(embeddings.values()), mean_resizing=False)  # The adapter fills them.
    if not model.generation_config.do_sample:
        # An export has a temperature for vLLM's sake, with which transformers would refuse to save the model.
        model.generation_config.temperature = None
    for module in model.modules():
        if hasattr(module, "support_avx512bf16_for_cpu"):
            # On some CPUs bitsandbytes repacks the weights at the first evaluation, into a form that cannot train.
            module.support_avx512bf16_for_cpu = False
    return model
