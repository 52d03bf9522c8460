"""Each family's real chat template, from TRL, on a tokenizer of bytes with that family's control tokens."""

import re
from pathlib import Path

# The template's file, the syntax that it writes, and its end of text.
FAMILIES = {
    "qwen3": ("hermes", "<|im_end|>"),
    "qwen3_5_think": ("qwen3_coder", "<|im_end|>"),
    "qwen3_coder": ("qwen3_coder", "<|im_end|>"),
    "glm4moe": ("glm45", "<|endoftext|>"),
    "glm4_7": ("glm47", "<|endoftext|>"),
    "gptoss": ("gpt_oss", "<|return|>"),
    "gemma4": ("gemma4", "<eos>"),
    "llama3_1": ("llama", "<|eot_id|>"),
    "llama3_2": ("llama", "<|eot_id|>"),
    "mistral_medium_3_5": ("mistral_args", "</s>"),
}
_CONTROL = re.compile(r'<\|[\w"]+\|?>|<\w+\|>|\[/?[A-Z_]+\]')


def template(name):
    import trl

    return (Path(trl.__file__).parent / f"chat_templates/{name}.jinja").read_text()


def byte_tokenizer(text, end="<|im_end|>"):
    from tokenizers import Tokenizer, decoders, models, pre_tokenizers
    from transformers import PreTrainedTokenizerFast

    symbols = [*sorted(pre_tokenizers.ByteLevel.alphabet()), "Ġt"]
    split = Tokenizer(models.BPE({symbol: number for number, symbol in enumerate(symbols)}, [("Ġ", "t")]))
    split.pre_tokenizer, split.decoder = pre_tokenizers.ByteLevel(add_prefix_space=False), decoders.ByteLevel()
    split.add_special_tokens(sorted({"<s>", end, *_CONTROL.findall(text)}))
    return PreTrainedTokenizerFast(tokenizer_object=split, bos_token="<s>", eos_token=end, chat_template=text)


def tokenizer_of(name):
    return byte_tokenizer(template(name), FAMILIES[name][1])
