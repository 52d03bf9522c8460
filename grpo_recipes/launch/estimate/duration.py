"""Estimates how long a run takes, from sizes alone. docs/results.md has its assumptions and its accuracy."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

from grpo_recipes.config.batch import DEFAULT_PER_DEVICE, derive_batch
from grpo_recipes.config.checkpoints import saves_by_time, seconds_between_checkpoints, sft_saving
from grpo_recipes.core.finding import Finding, warning
from grpo_recipes.core.hardware import Hardware
from grpo_recipes.engine.choice import engine_of
from grpo_recipes.launch.estimate.speeds import Speed, device_speed
from grpo_recipes.launch.estimate.workload import SftWork, Workload
from grpo_recipes.run.run import Run
from grpo_recipes.system.text import timespan

# A remote job also pulls its image, installs packages and downloads the model.
_START_HERE, _START_REMOTELY = 30, 600
# What Python takes to call one layer, however small that is.
_LAYER_SECONDS = 1e-3
_DISK_BYTES_PER_SECOND = 1e9


@dataclass(frozen=True)
class Duration:
    """In seconds. `evaluations` is their sum over the run, and `checkpoint` the time to write one."""

    start: float
    step: float
    steps: int
    evaluations: float
    assumption: str
    sft_step: float = 0
    sft_steps: int = 0
    checkpoint: float = 0
    checkpoints: int = 0
    sft_checkpoints: int = 0

    def for_steps(self, steps: int, sft_steps: int) -> "Duration":
        """What is left of a run that resumes."""
        return replace(
            self,
            steps=steps,
            sft_steps=sft_steps,
            checkpoints=math.ceil(self.checkpoints * steps / max(self.steps, 1)),
            sft_checkpoints=math.ceil(self.sft_checkpoints * sft_steps / max(self.sft_steps, 1)),
        )

    @property
    def saving(self) -> float:
        return (self.checkpoints + self.sft_checkpoints) * self.checkpoint

    @property
    def total(self) -> float:
        training = self.sft_steps * self.sft_step + self.steps * self.step
        return self.start + training + self.evaluations + self.saving


def estimate_duration(run: Run, work: Workload, runs_here: bool, has_baseline: bool) -> Duration:
    in_bfloat16 = run.computes_in_bfloat16(work.hardware.bfloat16_device)
    speed = device_speed(work.hardware, in_bfloat16)
    device = _Device(run, work, speed, 2 if in_bfloat16 else 4)
    stages, sft_steps = len(run.method.stages) if work.trains else 1, work.sft.steps if work.sft else 0
    evaluations = (stages + has_baseline) * device.evaluation(work.held_out_rows * (1 + run.eval.samples))
    if every := run.eval.every_steps:
        count = math.ceil(work.steps / every) + math.ceil(sft_steps / every)
        evaluations += count * device.evaluation(work.validation_rows or work.test_rows)
    start = _START_HERE if runs_here else _START_REMOTELY
    step, sft_step = device.step() if work.steps else 0, device.sft_step(work.sft) if work.sft else 0
    checkpoint = work.checkpoint_bytes(run) / _DISK_BYTES_PER_SECOND
    interval = seconds_between_checkpoints(run, checkpoint)
    return Duration(
        start=start,
        step=step,
        steps=work.steps,
        evaluations=evaluations,
        assumption=speed.assumption,
        sft_step=sft_step,
        sft_steps=sft_steps,
        checkpoint=checkpoint,
        checkpoints=_count_checkpoints(run.trainer, work.steps, step, interval),
        sft_checkpoints=_count_checkpoints(sft_saving(run), sft_steps, sft_step, interval),
    )


def _count_checkpoints(fields: dict[str, Any], steps: int, step_seconds: float, interval: float) -> int:
    """With that of the last step."""
    if fields.get("save_strategy") == "no" or not steps:
        return 0
    if fields.get("save_strategy") == "epoch":
        return math.ceil(fields.get("num_train_epochs", 1))
    every = math.ceil(interval / step_seconds) if saves_by_time(fields) else fields["save_steps"]
    # transformers takes a value below 1 as a share of the steps.
    return math.ceil(steps / every if every >= 1 else 1 / every)


def check_time_limit(duration: Duration, hardware: Hardware) -> Iterator[Finding]:
    if hardware.max_hours and duration.total > hardware.max_hours * 3600:
        yield warning(
            f"The whole run may take {timespan(duration.total)}, and a job ends after {hardware.max_hours:g} h. "
            "Raise backend.max_hours, or resume the run when it has stopped."
        )


@dataclass(frozen=True)
class _Device:
    """The seconds that one process takes for its share of the work. `size` is the bytes of one weight."""

    run: Run
    work: Workload
    speed: Speed
    size: int

    def evaluation(self, rows: int) -> float:
        mine = math.ceil(rows / self.work.hardware.world_size)
        batches = math.ceil(mine / self.run.eval.batch_size)
        # Rows of similar length are answered together, so there is little padding.
        return batches and batches * self._generation(mine / batches, mine / batches, self.work.mean_prompt, True)

    def step(self) -> float:
        run, work, new = self.run, self.work, self.run.max_completion_tokens
        batch = derive_batch(run.batch, run.group_size, work.hardware.world_size)
        in_python = engine_of(run).uses_trained_model
        rows = batch.per_device * batch.accumulation
        groups = math.ceil(rows / run.group_size)
        if work.shares:
            length, limit = work.mean_prompt, work.limit(run)
            tokens = groups * length + rows * new
            micro_batches = max(math.ceil(tokens / limit.tokens), math.ceil(rows / (limit.rows or rows)))
            # A group that is cut into several micro-batches has its prompt in each.
            tokens += max(micro_batches - groups, 0) * length
        else:
            length, micro_batches = work.longest_among(groups), batch.accumulation
            tokens = rows * (length + new)
        # On a CPU, stock TRL's output layer also scores the prompts.
        scored = rows * new if work.shares or work.hardware.gpu else tokens
        forward, update = self._passes(tokens, scored, length + new, micro_batches)
        iterations = run.trainer.get("num_iterations", 1)
        # The reference model, and the policy that sampled where that is not the one being updated.
        scoring = forward * (bool(run.trainer.get("beta")) + (iterations > 1 or not in_python))
        generation = self._generation(groups if work.shares or not in_python else rows, rows, length, in_python)
        return update + (generation * (1 + run.batch.refill_rounds) + scoring) / iterations

    def sft_step(self, sft: SftWork) -> float:
        run, work, rows = self.run, self.work, sft.rows // self.work.hardware.world_size
        tokens, micro_batches = rows * sft.tokens, math.ceil(rows / (run.batch.per_device or DEFAULT_PER_DEVICE))
        if work.shares:
            own, limit = sft.tokens - sft.shared_tokens, work.limit(run)
            together = min(max((limit.tokens - sft.shared_tokens) // max(own, 1), 1), limit.rows or rows)
            micro_batches = math.ceil(rows / together)
            tokens = micro_batches * sft.shared_tokens + rows * own
        scored = rows * max(sft.tokens - work.mean_prompt, 1) if work.shares or work.hardware.gpu else tokens
        return self._passes(tokens, scored, round(sft.tokens), micro_batches)[1]

    def _passes(self, tokens: float, scored: float, context: int, micro_batches: int) -> tuple[float, float]:
        """A forward pass alone, and a whole update."""
        run, work = self.run, self.work
        products, attention = tokens * 2 * work.shape.linear, tokens * self._attention(context)
        head, calls = scored * self._head, micro_batches * work.shape.layers * _LAYER_SECONDS
        exchange = micro_batches * self._gathering
        forward = (products + attention + head) / self.speed.flops + calls + exchange

        # The backward pass finds the gradients of the inputs and, without LoRA, of the weights. The head is redone.
        gradients = 1 if run.strategy.lora else 2
        backward = (gradients * products + 2.5 * attention + (gradients + 1) * head) / self.speed.flops
        # Under ZeRO-2 as well, each backward pass sends the other processes their shards of the gradients.
        backward += 2 * calls + exchange + (gradients - 1) * micro_batches * self._exchange
        recomputed = (products + attention) / self.speed.flops + calls
        return forward, forward + backward + recomputed * bool(run.trainer.get("activation_checkpointing", True))

    def _generation(self, prompts: float, rows: float, length: int, in_python: bool) -> float:
        shape, new, speed = self.work.shape, self.run.max_completion_tokens, self.speed
        prefill = prompts * length * (2 * shape.linear + self._attention(length)) / speed.flops
        read = (shape.weights + (prompts * length + rows * new / 2) * shape.cached) * self.size
        token = rows * (2 * shape.linear + self._head) / speed.flops + read / speed.memory
        token += shape.layers * _LAYER_SECONDS * in_python
        stays_sharded = in_python and not self.run.trainer.get("ds3_gather_for_generation", True)
        return prefill + new * token + self._gathering * (new if stays_sharded else 1)

    def _attention(self, context: int) -> float:
        """One token's operations. On average it sees half of the context."""
        return 2 * context * self.work.shape.query * self.work.shape.layers

    @property
    def _head(self) -> float:
        return 2 * self.work.shape.hidden * self.work.shape.vocabulary

    @property
    def _gathering(self) -> float:
        """ZeRO-3 fetches the other processes' shards each time that it goes through the layers."""
        return self._exchange if self.run.shards_weights else 0

    @property
    def _exchange(self) -> float:
        others = 1 - 1 / self.work.hardware.world_size if self.run.strategy.deepspeed and self.work.trains else 0
        return others * self.work.shape.weights * self.size / self.speed.link
