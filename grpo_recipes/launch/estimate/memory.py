"""Estimates one device's peak memory and a run's disk space, from sizes alone. docs/results.md has its accuracy."""

import math
from dataclasses import dataclass, replace

from grpo_recipes.config.batch import derive_batch
from grpo_recipes.core.hardware import GB
from grpo_recipes.engine.choice import engine_of
from grpo_recipes.engine.decoding.lean_layers import LARGEST_COPY_BYTES
from grpo_recipes.engine.decoding.nodes import nodes_per_group
from grpo_recipes.engine.shape import CPU_TILE_WORDS, MOST_PADDING, PROMPTS_SHARE, Shape
from grpo_recipes.launch.estimate.duration import estimate_duration
from grpo_recipes.launch.estimate.workload import SupervisedWork, Workload
from grpo_recipes.run.run import Run

_LIBRARIES_ON_CPU = 0.8 * GB
_CONTEXT_ON_GPU = 1.5 * GB
# A CPU's worker keeps freed memory for its next tensors, which do not fill it all.
_HEAP_GAPS = 0.3
# DeepSpeed updates this many weights at a time.
_ZERO_GROUP = 1e9
# ZeRO-3 keeps the last weights of a forward pass for the backward pass: half of its `max_reuse_distance`.
_ZERO_REUSED = 5e8
# TRL's output layer computes logits in tiles of this size. Without Triton, each has seven float32 temporaries.
_TILE_TOKENS, _TILE_WORDS, _TILE_TEMPORARIES = 4096, 32768, 7
# Sampling holds several copies of the logits, and more of them if a setting needs them sorted.
GPU_BYTES_PER_LOGIT, GPU_BYTES_PER_SORTED_LOGIT = 16, 32
_MICRO_BATCH_TOKENS = (16384, 12288, 8192, 6144, 4096, 3072, 2048)
# The rest is for the estimate's error, and for memory that the allocator cannot use.
_SHARE_OF_MEMORY = 0.6
# What a larger micro-batch may always take of the memory that the smallest leaves.
_SHARE_OF_THE_REST = 0.25


@dataclass(frozen=True)
class Estimate:
    """In bytes. `always` is held throughout, and only one of `generating` and `updating` at a time.

    `loading` is all resident memory while the weights' file is mapped. The system can take that file's part back.
    """

    always: dict[str, float]
    generating: dict[str, float]
    updating: dict[str, float]
    loading: float
    disk: float

    @property
    def needed(self) -> float:
        return sum(self.always.values()) + max(sum(self.generating.values()), sum(self.updating.values()))

    @property
    def peak(self) -> float:
        return max(self.needed, self.loading)


def estimate(run: Run, work: Workload) -> Estimate:
    shape, on_gpu = work.shape, bool(work.hardware.gpu)
    size = 2 if run.in_bfloat16(work.hardware.bfloat16_device) else 4
    compute_size = 2 if run.computes_in_bfloat16(work.hardware.bfloat16_device) else 4
    # Autocast keeps a copy of the weights for as long as it computes with them.
    cast = {"cast weights": shape.weights * compute_size} if compute_size < size else {}
    gradients, optimizer, buffers = _training_state(run, work, size)

    weights = _weight_bytes(shape, size, run.model.quantization)
    if run.strategy.lora:
        weights += 4 * shape.adapter
    reference = 0.0
    if work.sampled_steps and run.trainer.get("beta") and not run.strategy.lora:
        reference = _weight_bytes(shape, size, "8bit" if run.has_8bit_reference else "none")
    weight_shards = work.hardware.world_size if run.shards_weights and work.trains else 1
    always = {
        "runtime": _CONTEXT_ON_GPU if on_gpu else _LIBRARIES_ON_CPU,
        "weights": weights / weight_shards,
        "gradients": gradients,
        "optimizer": optimizer,
        "reference": reference / weight_shards,
    }
    if work.teacher:
        always["teacher"] = work.teacher.weights * size / weight_shards
    if work.sampled_steps:
        always |= engine_of(run).reserved_bytes(work.hardware)

    gathers = weight_shards > 1 and run.trainer.get("ds3_gather_for_generation", True)
    is_plain_float32 = size == 4 and run.model.quantization == "none"
    packs = work.shares and not on_gpu and is_plain_float32 and 4 * shape.weights <= LARGEST_COPY_BYTES
    generating = {
        "gather": shape.weights * size if gathers else 0,
        "packed weights": 4 * shape.weights if packs else 0,
        "cache": _generation_bytes(run, work, size),
        **cast,
    }
    updating = {**_backward_pass(run, work, compute_size), **cast, "buffers": buffers} if work.trains else {}
    decodes = work.shares and work.sampled_steps and engine_of(run).uses_trained_model
    # On a CPU, the gaps in the heap were fitted to peaks that include these.
    if on_gpu and decodes and not run.shards_weights:
        generating["prompts' activations"] = PROMPTS_SHARE * updating["activations"]
    if weight_shards > 1:
        # Three more layers: the one in use, the next, and a bucket of gradients.
        updating["gathered layers"] = size * (min(shape.weights, _ZERO_REUSED) + 3 * shape.linear / shape.layers)
    if run.decoding.compile and work.sampled_steps:
        # A compiled pass needs its weights and its cache to stay where they are.
        always |= {name: generating.pop(name) for name in ("gather", "cache")}
    if work.teacher and work.trains:
        # The prompts' activations are kept for the update while the teacher reads.
        updating["teacher's pass"] = _forward_pass(run, work, work.teacher, compute_size)

    loading = always["runtime"] + always["weights"] + always["reference"] + always.get("teacher", 0)
    if not on_gpu:
        for phase in filter(None, (generating, updating)):
            phase["gaps in the heap"] = _HEAP_GAPS * sum(phase.values())
        # Weights that keep their dtype stay in the mapped file, and are not there twice.
        if shape.stored_size != size:
            loading += shape.weights * shape.stored_size
    return Estimate(always, generating, updating, loading, _disk(run, work))


def fits_well(run: Run, work: Workload) -> bool:
    """Whether the run leaves room for the estimate's error. It does not where the memory is not known."""
    memory = work.hardware.memory_gb
    return memory is not None and estimate(run, work).needed <= _SHARE_OF_MEMORY * memory * GB


def with_larger_micro_batches(run: Run, work: Workload) -> Workload:
    """A GPU computes a large micro-batch hardly more slowly than a small one, so it gets the largest that fits well."""
    if not (work.hardware.gpu and work.shares and work.trains) or run.batch.max_tokens:
        return work
    if work.hardware.memory_gb is None:
        return work
    memory = work.hardware.memory_gb * GB
    smallest = estimate(run, work).needed
    allowed = max(_SHARE_OF_MEMORY * memory, smallest + _SHARE_OF_THE_REST * (memory - smallest))
    for tokens in _MICRO_BATCH_TOKENS:
        larger = replace(work, micro_batch_tokens=tokens)
        if tokens > work.limit(run).tokens and estimate(run, larger).needed <= allowed:
            return larger
    return work


def _training_state(run: Run, work: Workload, size: int) -> tuple[float, float, float]:
    """One process's bytes for the gradients, for the optimizer, and for the buffers of an update."""
    if not work.trains:
        return 0, 0, 0
    trained, processes = work.trained_weights(run), work.hardware.world_size
    if not run.strategy.deepspeed:
        moments = 2 if run.has_8bit_optimizer else 8
        ddp_buckets = 4 * trained if processes > 1 else 0
        return 4 * trained, moments * trained, ddp_buckets
    offload = run.strategy.deepspeed.get("zero_optimization", {}).get("offload_optimizer") or {}
    if work.hardware.gpu and offload.get("device", "none") != "none":
        return 0, 0, 0
    shard = trained / processes
    # Beside Adam's two moments there are float32 master weights. The buffers are float32 gradients and temporaries.
    return size * shard, 12 * shard, 8 * min(shard, _ZERO_GROUP)


def _weight_bytes(shape: Shape, size: int, quantization: str) -> float:
    # 4 bits come with a scale for each block of 64.
    return (shape.weights - shape.linear) * size + shape.linear * {"8bit": 1, "4bit": 0.52}.get(quantization, size)


def _generation_bytes(run: Run, work: Workload, size: int) -> float:
    """The larger of what evaluating and sampling need."""
    shape, world = work.shape, work.hardware.world_size
    new = run.max_completion_tokens
    working = 3 * shape.feed_forward + 4 * shape.hidden
    logit = 6 * size
    if work.hardware.gpu:
        may_sort = run.trainer.get("top_p", 1) < 1 or run.trainer.get("generation_kwargs") or not work.shares
        logit = GPU_BYTES_PER_SORTED_LOGIT if may_sort else GPU_BYTES_PER_LOGIT

    def needed(prompts: int, width: int) -> float:
        rows = prompts * width
        if not (work.shares and rows):
            values = rows * ((work.longest_prompt + new) * shape.cached + work.longest_prompt * working)
            return values * size + rows * shape.vocabulary * logit
        cache = prompts * work.longest_prompt + rows * (new + run.decoding.draft_tokens)
        prefill = min(prompts * work.longest_prompt, work.limit(run).tokens)
        nodes = prompts * nodes_per_group(prompts, width, 1 + run.decoding.draft_tokens)
        if not work.hardware.gpu:
            nodes = min(nodes, 4 * rows)  # A CPU checks only the drafts that are likely to pay.
        return (cache * shape.cached + prefill * working) * size + nodes * shape.vocabulary * logit

    evaluating = needed(min(run.eval.batch_size, math.ceil(work.held_out_rows / world)), 1)
    if not (work.sampled_steps and engine_of(run).uses_trained_model):
        return evaluating
    rows = run.batch.prompts * run.group_size // world
    groups = math.ceil(rows / run.group_size)
    return max(evaluating, needed(groups, math.ceil(rows / groups)))


def _forward_pass(run: Run, work: Workload, shape: Shape, size: int) -> float:
    """Without gradients, only one layer's values exist at a time."""
    tokens = max(work.limit(run).tokens, work.longest_prompt + run.max_completion_tokens)
    return tokens * (3 * shape.feed_forward + 4 * shape.hidden) * size


def _backward_pass(run: Run, work: Workload, size: int) -> dict[str, float]:
    """For the largest micro-batch."""
    shape, longest = work.shape, work.longest_prompt
    new = run.max_completion_tokens
    batch = derive_batch(run.batch, run.group_size, work.hardware.world_size)
    if work.shares:
        limit = work.limit(run)
        rows = batch.per_device * batch.accumulation
        rows = min(rows, limit.rows or rows)
        step_tokens = math.ceil(rows / run.group_size) * longest + rows * new
        for stage in work.stages.values():
            if isinstance(stage, SupervisedWork):
                step_tokens = max(step_tokens, stage.rows // work.hardware.world_size * (longest + new))
        tokens = min(step_tokens, max(limit.tokens, longest + new))
        scored = min(tokens, rows * new)
    else:
        tokens = batch.per_device * (longest + new)
        # On a CPU, stock TRL's output layer also scores the prompts.
        scored = batch.per_device * new if work.hardware.gpu else tokens
    layer = tokens * _layer_bytes(run, work, size)
    logit = size if work.hardware.gpu else size + 4 * _TILE_TEMPORARIES
    words = CPU_TILE_WORDS if work.shares and not work.hardware.gpu else _TILE_WORDS
    head = min(scored, _TILE_TOKENS) * min(shape.vocabulary, words) * logit
    if not run.strategy.lora:
        # Its weights' gradient is summed in float32, and then converted.
        head += (4 if size == 4 else 6) * shape.vocabulary * shape.hidden
    trainers = [run.trainer, *(stage.trainer_fields(run) for stage in work.stages.values())]
    if not all(fields.get("activation_checkpointing", True) for fields in trainers):
        return {"activations": shape.layers * layer, "output layer": head}
    inputs = shape.layers * tokens * shape.hidden * size
    # The output layer is done before the first layer is computed again, with its gradients.
    return {"activations": inputs + 2 * layer} if 2 * layer > head else {"activations": inputs, "output layer": head}


def _layer_bytes(run: Run, work: Workload, size: int) -> float:
    """What one layer keeps of one token for the backward pass."""
    shape = work.shape
    attention = 2 * shape.query + shape.cached / shape.layers
    if work.hardware.gpu:
        # There the blocks of a tree also keep their gathered keys and values, and their joined outputs.
        attention = (attention + 5 * shape.cached / shape.layers) * (1 + MOST_PADDING) + shape.query
    if not work.shares:
        # With padding, keys and values are repeated for every head, and each layer has its own copy of the mask.
        attention = 4 * shape.query + work.longest_prompt + run.max_completion_tokens
    # The two norms' outputs, and with all weights trained also their values before scaling.
    inputs = (2 if run.strategy.lora else 4) * shape.hidden
    if run.strategy.lora and size == 2 and not run.strategy.deepspeed:
        # Each float32 adapter keeps a converted copy of its input.
        inputs = 5 * shape.hidden + shape.query
    # The norms keep their inputs in float32.
    return (4 * shape.feed_forward + attention + inputs) * size + 2 * shape.hidden * 4


def _disk(run: Run, work: Workload) -> float:
    if not work.trains:
        return 0
    duration = estimate_duration(run, work, runs_here=True, has_baseline=False)
    kept = 0
    for name, stage in work.stages.items():
        saves = duration.stages[name].checkpoints
        if saves:
            # A new checkpoint is written before an old one is removed.
            kept += min(saves, (stage.trainer_fields(run).get("save_total_limit") or saves) + 1)
            if run.eval.keep_best:
                kept += 1
    # Every stage's model stays, and it may be saved in float32.
    return len(run.method.stages) * 4 * work.trained_weights(run) + kept * work.checkpoint_bytes(run)
