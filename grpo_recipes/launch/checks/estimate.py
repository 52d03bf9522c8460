"""Estimates one device's peak memory and a run's disk space, from sizes alone. docs/check.md has its accuracy."""

import math
from dataclasses import dataclass

from grpo_recipes.config.batch import derive_batch
from grpo_recipes.core.hardware import GB
from grpo_recipes.engine.choice import engine_of
from grpo_recipes.engine.shape import Shape
from grpo_recipes.engine.sharing.micro_batches import micro_batch_limit
from grpo_recipes.engine.sharing.packed_weights import LARGEST_COPY_BYTES
from grpo_recipes.launch.checks.workload import Workload
from grpo_recipes.run.run import Run

_LIBRARIES_ON_CPU, _CONTEXT_ON_GPU = 0.9 * GB, 1.5 * GB
# DeepSpeed updates this many weights at a time.
_ZERO_GROUP = 1e9


@dataclass(frozen=True)
class Estimate:
    """In bytes. `always` is held throughout, and only one of `generating` and `updating` at a time."""

    always: dict[str, float]
    generating: dict[str, float]
    updating: dict[str, float]
    disk: float

    @property
    def peak(self) -> float:
        return sum(self.always.values()) + max(sum(self.generating.values()), sum(self.updating.values()))


def estimate(run: Run, work: Workload) -> Estimate:
    shape, on_gpu, lora = work.shape, bool(work.hardware.gpu), run.strategy.lora
    zero3 = run.strategy.deepspeed if work.trains else None
    size = 2 if run.in_bfloat16(work.hardware.has_bfloat16) else 4
    shards = work.hardware.world_size if zero3 else 1
    trained = (shape.adapter if lora else shape.weights) * work.trains
    zero = (zero3 or {}).get("zero_optimization", {})
    offloads = on_gpu and (zero.get("offload_optimizer") or {}).get("device", "none") != "none"
    has_reference = work.trains and not lora and bool(run.trainer.get("beta"))
    quantization = run.model.quantization
    always = {
        "runtime": _CONTEXT_ON_GPU if on_gpu else _LIBRARIES_ON_CPU,
        "weights": (_weight_bytes(shape, size, quantization) + (4 * shape.adapter if lora else 0)) / shards,
        "gradients": 0 if offloads else trained * (size if zero3 else 4) / shards,
        # Adam's two moments, and ZeRO-3's float32 master weights.
        "optimizer": 0 if offloads else trained * (12 if zero3 else 2 if run.has_8bit_optimizer else 8) / shards,
        "reference": _weight_bytes(shape, size, "8bit" if run.has_8bit_reference else "none") / shards * has_reference,
        **(engine_of(run).reserved_bytes(work.hardware) if work.trains else {}),
    }
    gathers = shards > 1 and run.trainer.get("ds3_gather_for_generation", True)
    packs = (
        work.shares and not on_gpu and size == 4 and quantization == "none" and 4 * shape.weights <= LARGEST_COPY_BYTES
    )
    generating = {
        "gather": shape.weights * size * bool(gathers),
        "packed weights": 4 * shape.weights * packs,
        "cache": _generation_values(run, work) * size,
    }
    updating = {}
    if work.trains:
        bucket = trained * 4 if not zero3 and work.hardware.world_size > 1 else 0
        updating = {
            "activations": _activation_values(run, work) * size,
            # Gradients in float32 and Adam's temporaries, or DDP's buckets.
            "buffers": 8 * min(trained / shards, _ZERO_GROUP) if zero3 and not offloads else bucket,
        }
    return Estimate(always, generating, updating, _disk(run, work, size, trained))


def _weight_bytes(shape: Shape, size: int, quantization: str) -> float:
    # 4 bits come with a scale for each block of 64.
    return (shape.weights - shape.linear) * size + shape.linear * {"8bit": 1, "4bit": 0.52}.get(quantization, size)


def _generation_values(run: Run, work: Workload) -> float:
    shape, world, new = work.shape, work.hardware.world_size, run.max_completion_tokens
    evaluated = min(run.eval.batch_size, math.ceil(work.held_out_rows / world))
    samples_here = work.trains and engine_of(run).uses_trained_model
    sampled = run.batch.prompts_per_step * run.group_size // world if samples_here else 0
    working = 3 * shape.feed_forward + 4 * shape.hidden

    def values(prompts: int, rows: int) -> float:
        logits = 6 * rows * shape.vocabulary
        if not work.shares:
            return rows * (work.longest_prompt + new) * shape.cached + rows * work.longest_prompt * working + logits
        capacity = 2 ** math.ceil(math.log2(max(new, 64)))
        prefill = min(prompts * work.longest_prompt, micro_batch_limit(run, work.longest_prompt).tokens)
        return (prompts * work.longest_prompt + rows * capacity) * shape.cached + prefill * working + logits

    return max(values(evaluated, evaluated), values(math.ceil(sampled / run.group_size), sampled))


def _activation_values(run: Run, work: Workload) -> float:
    shape, longest, new = work.shape, work.longest_prompt, run.max_completion_tokens
    batch = derive_batch(run.batch, run.group_size, work.hardware.world_size)
    rows = batch.per_device * batch.accumulation
    tokens = batch.per_device * (longest + new)
    if work.shares:
        limit = micro_batch_limit(run, longest)
        rows = min(rows, limit.rows or rows)
        tokens = min(math.ceil(rows / run.group_size) * longest + rows * new, max(limit.tokens, longest + new))
    # What one layer keeps of one token for the backward pass.
    layer = 4 * shape.feed_forward + 6 * shape.hidden + 3 * shape.query + shape.cached / shape.layers
    recomputes = run.trainer.get("activation_checkpointing", True)
    kept = shape.layers * shape.hidden + 2 * layer if recomputes else (shape.layers + 1) * layer
    scored = min(tokens, (rows if work.shares else batch.per_device) * new)
    return tokens * kept + 4 * min(scored, 2048) * shape.vocabulary


def _disk(run: Run, work: Workload, size: int, trained: int) -> float:
    if not work.trains:
        return 0
    model = trained * (4 if run.strategy.lora else size)
    checkpoint = model + trained * 8
    if run.strategy.deepspeed:
        # DeepSpeed also stores the master weights.
        checkpoint += trained * 4
    if run.trainer.get("save_strategy") == "no":
        return model
    interval = run.trainer.get("save_steps", 500)
    saves = math.ceil(work.steps / interval if interval >= 1 else 1 / interval)
    if run.trainer.get("save_strategy") == "epoch":
        saves = math.ceil(run.trainer.get("num_train_epochs", 1))
    # A new checkpoint is written before an old one is removed.
    kept = min(saves, (run.trainer.get("save_total_limit") or saves) + 1) + run.eval.keep_best
    return model + kept * checkpoint
