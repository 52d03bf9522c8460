"""The benchmark's prompts and its model with random weights."""

import dataclasses
import json
import operator
import random
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from grpo_recipes import Example
from grpo_recipes.chat.forms import calling
from grpo_recipes.data import builtin, xlam

_CHAT_TEMPLATE = (
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)
_OPERATIONS = {"+": ("add", operator.add), "-": ("subtract", operator.sub), "*": ("multiply by", operator.mul)}
# The published shape of HuggingFaceTB/SmolLM3-3B.
SMOLLM3 = {
    "vocab_size": 128256,
    "hidden_size": 2048,
    "intermediate_size": 11008,
    "num_attention_heads": 16,
    "num_key_value_heads": 4,
    "tie_word_embeddings": True,
}
TINY = SMOLLM3 | {"vocab_size": 2304, "hidden_size": 16, "intermediate_size": 64, "num_attention_heads": 2}
TINY["num_key_value_heads"] = 1


def examples(
    path: str | None, rows: int, seed: int, supervised: bool, tool_factor: int, essay: bool
) -> Iterator[Example]:
    """A random sample of xLAM rows, or generated ones of about their length. The supervised steps get other rows.

    `tool_factor` makes the prompts that many times as long with other rows' tools. `essay` asks for long answers.
    """
    source = xlam.load(path=path, single_call=True) if path else builtin.generate(rows=500, distractors=8)
    pool = [row for row in source if isinstance(row, Example)]
    chance = random.Random(seed)
    for row in chance.sample(pool[supervised::2], rows):
        if essay:
            request = f"Write a very long, detailed story about this: {row.messages[0]['content'][:80]}"
            yield dataclasses.replace(row, messages=[{"role": "user", "content": request}], tools=[])
            continue
        tools = list(row.tools)
        mean_characters = sum(len(json.dumps(other.tools)) for other in pool) / len(pool)
        while tool_factor > 1 and len(json.dumps(tools)) < tool_factor * (mean_characters + 300):
            tools.append(chance.choice(chance.choice(pool).tools))
        yield dataclasses.replace(row, tools=tools)


def episodes(rows: int, seed: int, supervised: bool) -> Iterator[Example]:
    """Each takes five replies: four calls of the calculator, which build on each other, and the answer."""
    chance = random.Random(f"{seed}:{supervised}")
    for number in range(rows):
        value = chance.randint(10, 99)
        steps, turns = [f"Start with {value}."], []
        for order in ("First", "Second", "Third", "Last"):
            sign, operand = chance.choice(list(_OPERATIONS)), chance.randint(2, 40)
            words, operation = _OPERATIONS[sign]
            steps.append(f"{order}, {words} {operand}.")
            turns.append(calling([{"name": "calculator", "arguments": {"expression": f"{value} {sign} {operand}"}}]))
            value = operation(value, operand)
            turns.append({"role": "tool", "content": str(value)})
        request = " ".join([*steps, "Use the calculator for each step."])
        turns.append({"role": "assistant", "content": f"The answer is {value}."})
        name = f"{supervised}-{number}"
        yield Example(name, [{"role": "user", "content": request}], answer=str(value), demonstration=turns)


def train_tokenizer(texts: Iterable[str]) -> Any:
    from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers
    from transformers import PreTrainedTokenizerFast

    words = Tokenizer(models.BPE())
    words.pre_tokenizer, words.decoder = pre_tokenizers.ByteLevel(add_prefix_space=False), decoders.ByteLevel()
    trainer = trainers.BpeTrainer(
        special_tokens=["<|im_start|>", "<|im_end|>"],
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
        show_progress=False,
    )
    words.train_from_iterator(texts, trainer)
    return PreTrainedTokenizerFast(tokenizer_object=words, eos_token="<|im_end|>", chat_template=_CHAT_TEMPLATE)


def write_random_model(folder: Path, layers: int, shape: dict[str, Any] = SMOLLM3) -> None:
    """Needs no download. Its tokenizer is trained on the generated prompts, and it never stops by itself."""
    import torch
    from transformers import AutoModelForCausalLM, SmolLM3Config

    tokenizer = train_tokenizer(json.dumps(vars(row)) for row in builtin.generate(rows=500))
    end = tokenizer.eos_token_id
    config = SmolLM3Config(**shape, num_hidden_layers=layers, bos_token_id=None, eos_token_id=end, pad_token_id=end)
    torch.manual_seed(0)
    AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16).save_pretrained(folder)
    tokenizer.save_pretrained(folder)
