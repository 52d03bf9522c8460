"""Writes a GGUF file for the architectures that we ship."""

import json
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import gguf
import numpy as np

# What the package `gguf` can write by itself.
WRITTEN_TYPES = ("f32", "f16", "bf16", "q8_0")
_ARCHITECTURES = {"llama": gguf.MODEL_ARCH.LLAMA, "smollm3": gguf.MODEL_ARCH.SMOLLM3, "qwen3": gguf.MODEL_ARCH.QWEN3}
_WORDS = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|DIGITS| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
# llama.cpp has each way of splitting text built in, under a name. With each goes whether whole words skip the merges.
_SPLITTERS = {
    (("bytes and words",), False): "gpt-2",
    (("each digit", "bytes and words"), False): "smollm",
    ((_WORDS.replace("DIGITS", r"\p{N}"), "bytes"), False): "qwen2",
    ((_WORDS.replace("DIGITS", r"\p{N}{1,3}"), "bytes"), False): "smaug-bpe",
    ((_WORDS.replace("DIGITS", r"\p{N}{1,3}"), "bytes"), True): "llama-bpe",
}
# A server hides control tokens, and its parser must see these.
_SHOWN = re.compile(r"</?(?:tool_call|tool_response|think)>|\[TOOL_CALLS\]")


def obstacle(config: Any, tokenizer: Any) -> str | None:
    """Why this model needs llama.cpp's own converter."""
    if config.model_type not in _ARCHITECTURES:
        return f"its architecture is {config.model_type}"
    layers = range(1, config.num_hidden_layers + 1)
    usual = {
        "position encoding": config.rope_parameters["rope_type"] == "default"
        and config.rope_parameters.get("partial_rotary_factor", 1) == 1
        and (config.model_type != "smollm3" or config.no_rope_layers[: len(layers)] == [n % 4 > 0 for n in layers]),
        "attention": not config.attention_bias and "sliding_attention" not in getattr(config, "layer_types", ()),
        "feed-forward layer": config.hidden_act == "silu" and not getattr(config, "mlp_bias", False),
        "tokenizer": _splitter(json.loads(tokenizer.backend_tokenizer.to_str())),
    }
    return next((f"its {part} is unusual" for part, is_usual in usual.items() if not is_usual), None)


def write_gguf(file: Path, name: str, model: Any, tokenizer: Any, stops: Sequence[int], kind: str) -> None:
    architecture = _ARCHITECTURES[model.config.model_type]
    writer = gguf.GGUFWriter(file, gguf.MODEL_ARCH_NAMES[architecture])
    writer.add_name(name)
    writer.add_file_type(gguf.LlamaFileType["ALL_F32" if kind == "f32" else f"MOSTLY_{kind.upper()}"])
    writer.add_quantization_version(gguf.GGML_QUANT_VERSION)
    writer.add_sampling_temp(0.0)
    _add_shape(writer, model.config)
    _add_tokenizer(writer, tokenizer, model.config.vocab_size, stops)
    names = gguf.get_tensor_name_map(architecture, model.config.num_hidden_layers)
    # A head that shares the embedding's weights is listed once, and llama.cpp then shares them too.
    for key, weight in model.named_parameters():
        values = weight.detach().float().numpy()
        if architecture != gguf.MODEL_ARCH.QWEN3 and key.endswith(("q_proj.weight", "k_proj.weight")):
            values = _with_pairs_adjacent(values, _head_size(model.config))
        stored = gguf.GGMLQuantizationType[kind.upper() if values.ndim == 2 else "F32"]
        if values.shape[-1] % gguf.GGML_QUANT_SIZES[stored][0]:
            stored = gguf.GGMLQuantizationType.F16
        writer.add_tensor(str(names.get_name(key, (".weight",))), gguf.quantize(values, stored), raw_dtype=stored)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def _with_pairs_adjacent(weight: np.ndarray, head_size: int) -> np.ndarray:
    """transformers rotates the two halves of a head against each other, and llama.cpp rotates neighbours."""
    return weight.reshape(-1, 2, head_size // 2, weight.shape[1]).swapaxes(1, 2).reshape(weight.shape)


def _head_size(config: Any) -> int:
    return getattr(config, "head_dim", None) or config.hidden_size // config.num_attention_heads


def _add_shape(writer: gguf.GGUFWriter, config: Any) -> None:
    writer.add_vocab_size(config.vocab_size)
    writer.add_context_length(config.max_position_embeddings)
    writer.add_embedding_length(config.hidden_size)
    writer.add_feed_forward_length(config.intermediate_size)
    writer.add_block_count(config.num_hidden_layers)
    writer.add_head_count(config.num_attention_heads)
    writer.add_head_count_kv(config.num_key_value_heads)
    writer.add_key_length(_head_size(config))
    writer.add_value_length(_head_size(config))
    writer.add_rope_dimension_count(_head_size(config))
    writer.add_rope_freq_base(config.rope_parameters["rope_theta"])
    writer.add_layer_norm_rms_eps(config.rms_norm_eps)


def _add_tokenizer(writer: gguf.GGUFWriter, tokenizer: Any, size: int, stops: Sequence[int]) -> None:
    described = json.loads(tokenizer.backend_tokenizer.to_str())
    added = tokenizer.added_tokens_decoder
    texts = {number: text for text, number in tokenizer.get_vocab().items()}

    def kind(number: int) -> gguf.TokenType:
        if number not in added:
            return gguf.TokenType.NORMAL if number in texts else gguf.TokenType.UNUSED
        is_control = added[number].special and not _SHOWN.fullmatch(texts[number])
        return gguf.TokenType.CONTROL if is_control else gguf.TokenType.USER_DEFINED

    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre(str(_splitter(described)))
    writer.add_token_list([texts.get(number, f"[PAD{number}]") for number in range(size)])
    writer.add_token_types([kind(number) for number in range(size)])
    writer.add_token_merges([" ".join(pair) for pair in described["model"]["merges"]])
    add_stops = (writer.add_eos_token_id, writer.add_eot_token_id, writer.add_eom_token_id)
    for add, token in zip(add_stops, stops, strict=False):
        add(token)
    writer.add_bos_token_id(stops[0] if tokenizer.bos_token_id is None else tokenizer.bos_token_id)
    # llama.cpp takes a start token off the rendered prompt only if it adds one itself.
    writer.add_add_bos_token(False)
    writer.add_chat_template(tokenizer.chat_template)


def _splitter(described: dict[str, Any]) -> str | None:
    def step(part: dict[str, Any]) -> str | None:
        if part.get("type") == "ByteLevel" and not part["add_prefix_space"]:
            return "bytes and words" if part["use_regex"] else "bytes"
        return "each digit" if part.get("individual_digits") else part.get("pattern", {}).get("Regex")

    model = described["model"]
    splitting = described["pre_tokenizer"] or {}
    if model["type"] != "BPE" or (described["normalizer"] or {"type": "NFC"})["type"] != "NFC":
        return None
    steps: Any = tuple(map(step, splitting.get("pretokenizers", [splitting])))
    return _SPLITTERS.get((steps, model["ignore_merges"]))
