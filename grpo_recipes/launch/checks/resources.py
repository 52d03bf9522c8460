"""Holds the estimate against the target's memory and disk, and finds the cheapest change that would fit."""

import itertools
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from grpo_recipes.config.compose import deepspeed_of
from grpo_recipes.core.finding import Finding
from grpo_recipes.core.hardware import GB
from grpo_recipes.engine.choice import BACK_TO_DECODER, engine_of
from grpo_recipes.launch.estimate.memory import Estimate, estimate
from grpo_recipes.launch.estimate.workload import Workload
from grpo_recipes.run.changes import with_settings
from grpo_recipes.run.run import Run

# Each is the words that a person would type, and the settings that those change.
Change = tuple[str, dict[str, Any]]


def check_resources(run: Run, work: Workload, needs: Estimate) -> Iterator[Finding]:
    memory, disk = work.hardware.memory_gb, work.hardware.disk_gb
    if memory and needs.needed > memory * GB:
        device = f"each {work.hardware.gpu}" if work.hardware.gpu else "each process"
        fix = _cheapest_fit(run, work, memory * GB)
        yield Finding(
            f"The run needs about {needs.needed / GB:.1f} GB of memory, and {device} has {memory:.1f} GB. "
            + (f"It would fit with {fix}." if fix else "No setting makes it fit: use a smaller model or more memory."),
            topic="memory",
        )
    if work.trains:
        yield from engine_of(run).check_memory(work.shape, work.hardware)
    if disk is not None and needs.disk > disk * GB:
        yield disk_finding(needs.disk, disk)


def disk_finding(needed: float, disk_gb: float) -> Finding:
    return Finding(
        f"The checkpoints and the model need about {needed / GB:.1f} GB of disk, and there are {disk_gb:.1f} GB. "
        "Lower trainer.save_total_limit, use strategy=lora, or give the run a larger disk, volume or PVC.",
        topic="disk",
    )


def _cheapest_fit(run: Run, work: Workload, memory: float) -> str | None:
    """Goes down the list until it fits, then leaves out each change that turns out not to be needed."""

    def peak(changes: list[Change]) -> float:
        changed = with_settings(run, {key: value for _, values in changes for key, value in values.items()})
        prompts = [min(length, changed.prompt.max_tokens) for length in work.prompts]
        return estimate(changed, replace(work, prompts=prompts)).needed

    changes = list(_changes(run, work))
    prefixes = itertools.accumulate([change] for change in changes)
    chosen = next((prefix for prefix in prefixes if peak(prefix) <= memory), None)
    if not chosen:
        return None
    for change in chosen[::-1]:
        rest = [other for other in chosen if other is not change]
        if peak(rest) <= memory:
            chosen = rest
    return " ".join(words for words, _ in chosen)


def _changes(run: Run, work: Workload) -> Iterator[Change]:
    """First those that cost only time, then those that change what is learned."""

    def setting(key: str, value: Any) -> Change:
        return f"{key}={str(value).lower()}", {key: value}

    world, engine = work.hardware.world_size, engine_of(run)
    yield setting("trainer.activation_checkpointing", True)
    yield setting("eval.batch_size", 4)
    yield setting("batch.per_device", 1)
    if run.batch.max_tokens:
        yield setting("batch.max_tokens", work.longest_prompt + run.max_completion_tokens)
    if run.zero_stage == 2 and world > 1 and not run.strategy.lora:
        yield "strategy=zero3", {"strategy.deepspeed": deepspeed_of("zero3")}
    if run.shards_weights and world > 1:
        yield setting("trainer.ds3_gather_for_generation", False)
    if engine.reserved_bytes(work.hardware):
        yield BACK_TO_DECODER
    yield setting("trainer.beta", 0)
    if not run.strategy.lora:
        yield "strategy=lora", {"strategy.lora": {}, "strategy.deepspeed": None}
    prompts = run.batch.prompts // 2
    while prompts and prompts * run.group_size % world == 0:
        yield setting("batch.prompts_per_step", prompts)
        prompts //= 2
    if world > 1:
        yield "strategy=zero3_lora", {"strategy.lora": {}, "strategy.deepspeed": deepspeed_of("zero3")}
    elif engine.uses_trained_model:
        yield "strategy=qlora", {"strategy.lora": {}, "strategy.deepspeed": None, "model.quantization": "4bit"}
    if work.mean_prompt < work.longest_prompt:
        yield setting("prompt.max_tokens", work.mean_prompt)
    if not work.hardware.gpu:
        yield setting("model.dtype", "bfloat16")
