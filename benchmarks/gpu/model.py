"""The part `model`: makes a model in SmolLM3's shape that writes tool calls and ends them, with no download.

A random model never ends a reply, and no draft ever matches it. Teaching 3 billion weights would take most of the
benchmark's time, so a small model is taught, and then built into the large one.
"""

import math
import random
import shutil
import statistics
import sys
from pathlib import Path
from typing import Any

import torch
from transformers import AutoModelForCausalLM, SmolLM3Config

from benchmarks.gpu import results, task
from benchmarks.gpu.options import Options
from benchmarks.workloads import SMOLLM3, train_tokenizer
from grpo_recipes import Example, compose
from grpo_recipes.chat.families import write_calls
from grpo_recipes.chat.prompts import PromptRenderer, encode_prompts, tools_text
from grpo_recipes.rewards.tool_call import call_format, exact_match

# Rotary positions depend on a head's size, so all the shapes have SmolLM3's.
_HEAD = {"head_dim": 128, "tie_word_embeddings": True}
SMALL = {"hidden_size": 64, "intermediate_size": 256, "num_attention_heads": 1, "num_key_value_heads": 1}
SMALL_LAYERS = 2
NARROW = SMALL | {"vocab_size": 4096, "hidden_size": 128, "intermediate_size": 384, "num_attention_heads": 2}
# The request and the reply lie in a row's last tokens. Of the tokens before those, early lessons read only a few.
_LAST_TOKENS = 52
# Steps, rows in each, and how many earlier tokens are read.
_LESSONS = ((450, 16, 12), (60, 16, 100), (40, 8, 2048))
_TAUGHT_ROWS, _MATRIX_RATE, _EMBEDDING_RATE = 1500, 0.02, 0.01
_CHECKED_ROWS, _LEAST_SHARE = 64, 0.8
# The rest of the large model computes with random numbers, since a GPU multiplies zeros faster, but is hardly heard.
_MUFFLED = 1e-3

Tokens = list[int]


def random_model(shape: dict[str, Any], layers: int, end: int, dtype: torch.dtype) -> Any:
    config = SmolLM3Config(
        **(shape | _HEAD), num_hidden_layers=layers, bos_token_id=None, eos_token_id=end, pad_token_id=end
    )
    return AutoModelForCausalLM.from_config(config, dtype=dtype)


def teach(small: Any, rows: list[tuple[Tokens, Tokens]], unused_words: int) -> None:
    """The small model's last word stands for all the words that only the large one has. Its norms keep their 1s."""
    matrices = [weight for weight in small.model.layers.parameters() if weight.dim() == 2]
    optimizers = [
        torch.optim.Muon(matrices, _MATRIX_RATE, weight_decay=0),
        torch.optim.Adam(small.get_input_embeddings().parameters(), _EMBEDDING_RATE),
    ]
    lessons = [(size, earlier) for steps, size, earlier in _LESSONS for _ in range(steps)]
    schedules = [torch.optim.lr_scheduler.LinearLR(optimizer, 1, 0.02, len(lessons)) for optimizer in optimizers]
    multiplicity = torch.zeros(small.config.vocab_size, device=small.device)
    multiplicity[-1] = math.log(unused_words)
    chance = random.Random(0)
    for size, earlier in lessons:
        batch = chance.sample(rows, size)
        length = min(len(prompt) + len(reply) for prompt, reply in batch)
        start = length - _LAST_TOKENS
        positions = torch.tensor([*sorted(chance.sample(range(start), min(earlier, start))), *range(start, length - 1)])
        ids = torch.tensor([(prompt + reply)[-length:] for prompt, reply in batch])[:, positions]
        longest = max(len(reply) for _, reply in batch)
        labels = torch.tensor([[-100] * (longest - len(reply)) + reply for _, reply in batch])
        ids, positions, labels = ids.to(small.device), positions.to(small.device), labels.to(small.device)
        # Without a mask, transformers would take each gap in the positions for the start of another sequence.
        output = small(ids, torch.ones_like(ids), positions[None], logits_to_keep=longest, use_cache=False)
        logits = output.logits + multiplicity
        torch.nn.functional.cross_entropy(logits.flatten(0, 1), labels.flatten()).backward()
        for optimizer, schedule in zip(optimizers, schedules, strict=True):
            optimizer.step()
            schedule.step()
        small.zero_grad()


@torch.no_grad()
def build_into(large: Any, small: Any) -> None:
    """Afterwards the large model gives the small one's logits. Its hidden states are the small one's, rotated."""
    wide, narrow = large.config.hidden_size, small.config.hidden_size
    rotation = torch.linalg.qr(torch.randn(wide, narrow)).Q.to(large.device)
    # This keeps the root mean square of a hidden state, by which the norms divide.
    scale = math.sqrt(wide / narrow)

    words = small.get_input_embeddings().weight @ rotation.T * scale
    embeddings = large.get_input_embeddings().weight
    unused = embeddings[len(words) - 1 :].float()
    embeddings[len(words) - 1 :] = words[-1] + unused - unused @ rotation @ rotation.T
    embeddings[: len(words) - 1] = words[:-1]
    large.model.norm.weight.fill_(1 / scale**2)

    for layer in large.model.layers:
        layer.self_attn.o_proj.weight.mul_(_MUFFLED)
        layer.mlp.down_proj.weight.mul_(_MUFFLED)
    for name, module in small.model.layers.named_modules():
        if not isinstance(module, torch.nn.Linear):
            continue
        weight, target = module.weight, large.model.layers.get_submodule(name).weight
        if name.endswith(("o_proj", "down_proj")):
            target[:, : module.in_features] = rotation @ weight * scale
        else:
            target[: module.out_features] = weight @ rotation.T / scale


def sample_shares(model: Any, tokenizer: Any, rows: list[Example], prompts: list[str]) -> dict[str, float]:
    """Samples as the timed runs will, but with plain transformers."""
    inputs = tokenizer(prompts, padding=True, padding_side="left", return_tensors="pt").to(model.device)
    sampling = {"do_sample": True, "temperature": task.TEMPERATURE, "top_k": 0}
    output = model.eval().generate(**inputs, **sampling, max_new_tokens=task.COMPLETION_TOKENS)
    replies = output[:, inputs.input_ids.size(1) :].tolist()
    answered = list(zip(tokenizer.batch_decode(replies, skip_special_tokens=True), rows, strict=True))
    return {
        "ended": statistics.fmean(tokenizer.eos_token_id in reply for reply in replies),
        "well_formed": statistics.fmean(call_format(text, row, "hermes", True) == 1 for text, row in answered),
        "correct": statistics.fmean(exact_match(text, row, "hermes", True) == 1 for text, row in answered),
    }


def require_taught(shares: dict[str, float]) -> None:
    if min(shares["ended"], shares["well_formed"]) < _LEAST_SHARE:
        sys.exit(
            f"error: {shares['ended']:.0%} of the model's replies end and {shares['well_formed']:.0%} are well-formed "
            f"calls. Both must be {_LEAST_SHARE:.0%}, or the timings would not be those of a real run."
        )


def main(options: Options) -> None:
    torch.manual_seed(0)
    taught, checked = task.examples(_TAUGHT_ROWS, taught=True), task.examples(_CHECKED_ROWS)
    run = compose(*task.SETTINGS)
    renderer = PromptRenderer(train_tokenizer([]), run, tools_text(run, taught))
    prompts = [renderer.render(row) for row in taught]
    calls: list[Any] = [row.answer for row in taught]
    replies = [write_calls(answer, "hermes") for answer in calls]
    # Trained on the whole prompts, it does not cut the text that they share into more tokens than a real one would.
    tokenizer = train_tokenizer(prompts + replies)
    tokenizer.pad_token = tokenizer.eos_token
    end, shape = tokenizer.eos_token_id, NARROW if options.on_cpu else SMOLLM3

    with torch.device("cpu" if options.on_cpu else "cuda"):
        small = random_model(SMALL | {"vocab_size": len(tokenizer) + 1}, SMALL_LAYERS, end, torch.float32)
        large = random_model(shape, options.layers, end, torch.bfloat16)
    ended = [[*reply, end] for reply in encode_prompts(tokenizer, replies)]
    rows = list(zip(encode_prompts(tokenizer, prompts), ended, strict=True))
    teach(small, rows, shape["vocab_size"] - len(tokenizer))
    build_into(large, small)

    shares = sample_shares(large, tokenizer, checked, [renderer.render(row) for row in checked])
    results.append(Path(options.out), {"kind": "model", "weights": large.num_parameters(), **shares})
    require_taught(shares)
    partial = options.model.with_suffix(".partial")
    large.save_pretrained(partial)
    tokenizer.save_pretrained(partial)
    shutil.rmtree(options.model, ignore_errors=True)
    partial.rename(options.model)


if __name__ == "__main__":
    main(Options.from_json(sys.argv[1]))
