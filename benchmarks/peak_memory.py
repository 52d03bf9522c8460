"""Compares the memory estimate with the peaks of short real runs. The models are random, and have few layers."""

import argparse
import contextlib
import io
import random
import sys
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from grpo_recipes import Example, compose

_SIZES = ("num_hidden_layers", "hidden_size", "intermediate_size", "num_attention_heads", "num_key_value_heads")
# Each model's family, vocabulary and sizes.
MODELS = {
    "llama": ("llama", 49152, (8, 576, 1536, 9, 3)),
    "qwen3": ("qwen3", 70000, (4, 768, 3072, 8, 4)),
    "deep": ("smollm3", 2048, (24, 256, 1024, 4, 2)),
}
STOCK, SHARED = "share_prompts=false", "share_prompts=true"
KEEP, REFERENCE = "trainer.activation_checkpointing=false", "trainer.beta=0.1"
# Adam's state exists only from the end of the first step.
FULL, ZERO3 = "strategy=full trainer.max_steps=2", "strategy=zero3 trainer.max_steps=2 backend.processes=2"


@dataclass(frozen=True)
class Point:
    model: str
    prompt_tokens: int
    group: int
    completion_tokens: int
    settings: str


POINTS = {
    "idle": Point("deep", 16, 2, 4, SHARED),
    "stock-lora": Point("llama", 500, 2, 8, f"{STOCK} {KEEP} {REFERENCE}"),
    "stock-lora-recomputed": Point("llama", 500, 2, 8, STOCK),
    "stock-full": Point("llama", 200, 2, 8, f"{STOCK} {KEEP} {REFERENCE} {FULL}"),
    "shared-lora": Point("llama", 900, 8, 32, f"{SHARED} {KEEP}"),
    "shared-full-recomputed": Point("llama", 200, 4, 16, f"{SHARED} {REFERENCE} {FULL}"),
    "shared-bfloat16": Point("deep", 1500, 4, 8, f"{SHARED} {KEEP} model.dtype=bfloat16"),
    "other-stock-full-recomputed": Point("qwen3", 150, 2, 8, f"{STOCK} {FULL}"),
    "other-shared-lora-recomputed": Point("qwen3", 600, 8, 32, f"{SHARED} {REFERENCE}"),
    "other-shared-full": Point("deep", 1200, 4, 8, f"{SHARED} {KEEP} {FULL}"),
    "other-stock-lora": Point("deep", 900, 2, 8, f"{STOCK} {KEEP}"),
    "other-evaluation": Point("deep", 300, 2, 4, f"{STOCK} eval.size=32"),
    "other-ddp": Point("qwen3", 100, 2, 4, f"{SHARED} {FULL} backend.processes=2"),
    "other-zero3": Point("qwen3", 100, 2, 4, f"{SHARED} {REFERENCE} {ZERO3}"),
}


def examples(tokens: int) -> Iterator[Example]:
    chance = random.Random(0)
    for number in range(40):
        words = " ".join(f"w{chance.randrange(1000)}" for _ in range(tokens))
        yield Example(id=str(number), messages=[{"role": "user", "content": words}], tools=[], answer="w1")


def noise(completion: str, example: Example) -> float:
    """With equal rewards, the shared path would skip the update."""
    return random.Random(completion).random()


def write_model(folder: Path, name: str) -> None:
    import torch
    from tokenizers import Tokenizer, models, pre_tokenizers
    from transformers import AutoConfig, AutoModelForCausalLM, PreTrainedTokenizerFast

    family, vocabulary, sizes = MODELS[name]
    words = Tokenizer(models.WordLevel({f"w{index}": index for index in range(vocabulary)}, unk_token="w1"))
    words.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    end, template = vocabulary - 1, "{{ messages[-1].content }}"
    PreTrainedTokenizerFast(tokenizer_object=words, eos_token=f"w{end}", chat_template=template).save_pretrained(folder)
    tokens = {"vocab_size": vocabulary, "bos_token_id": None, "eos_token_id": end, "pad_token_id": end}
    config = AutoConfig.for_model(family, **dict(zip(_SIZES, sizes, strict=True)), **tokens, tie_word_embeddings=True)
    torch.manual_seed(0)
    AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16).save_pretrained(folder)


def overrides(point: Point, scratch: Path) -> list[str]:
    model = scratch / point.model
    if not model.exists():
        write_model(model, point.model)
    return [
        *(f"model.id={model}", "eval.size=0", "batch.prompts_per_step=1", "check.ignore=[memory,rewards]"),
        *("dataset=builtin", "~dataset.distractors", "~dataset.tools", "~dataset.rows", "~dataset.hold_out"),
        *("dataset._target_=benchmarks.peak_memory.examples", f"dataset.tokens={point.prompt_tokens}"),
        *("~reward.terms", "reward.judge=null", "+reward.terms.noise._target_=benchmarks.peak_memory.noise"),
        *(f"trainer.num_generations={point.group}", f"trainer.max_completion_length={point.completion_tokens}"),
        *("trainer.max_steps=1", "trainer.save_strategy=no", "wandb.mode=disabled"),
        # A point's own settings come last, and so replace these.
        *("trainer.activation_checkpointing=true", "trainer.beta=0", "trainer.warmup_steps=0", "strategy=lora"),
        *point.settings.split(),
    ]


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.peak_memory", description=__doc__)
    parser.add_argument("--points", nargs="+", choices=POINTS, default=list(POINTS))
    print(f"{'point':<30}{'estimate':>9}{'peak GB':>9}{'error':>7}", flush=True)
    with tempfile.TemporaryDirectory() as scratch:
        for name in parser.parse_args().points:
            with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()):
                run = compose(*overrides(POINTS[name], Path(scratch)), f"output_dir={scratch}/{name}")
                result = run.launch()
            if result.status != "finished":
                sys.exit(f"{name} {result.status}: {result.reason}\n{run.folder.read_log()[-2000:]}")
            state = run.folder.read_state()
            estimate, peak = state["estimated_memory_bytes"] / 2**30, state["peak_memory_bytes"] / 2**30
            print(f"{name:<30}{estimate:>9.2f}{peak:>9.2f}{estimate / peak - 1:>+7.0%}", flush=True)


if __name__ == "__main__":
    main()
