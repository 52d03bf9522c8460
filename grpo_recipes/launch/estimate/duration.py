"""Estimates how long a run takes, from sizes alone. docs/results.md has its assumptions and its accuracy."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

from grpo_recipes.config.batch import DEFAULT_PER_DEVICE, derive_batch
from grpo_recipes.config.checkpoints import saves_by_time, seconds_between_checkpoints
from grpo_recipes.core.finding import Finding, warning
from grpo_recipes.core.hardware import Hardware
from grpo_recipes.engine.choice import engine_of
from grpo_recipes.evaluation.prompted import smaller_batch
from grpo_recipes.launch.estimate.speeds import Speed, device_speed
from grpo_recipes.launch.estimate.workload import StageWork, SupervisedWork, Workload
from grpo_recipes.run.run import Run
from grpo_recipes.system.text import timespan

# A remote job also pulls its image, installs packages and downloads the model.
_START_REMOTELY = 600
_START_HERE = 30
_DISK_BYTES_PER_SECOND = 1e9


@dataclass(frozen=True)
class StageDuration:
    """`step` is the seconds of one step."""

    step: float
    steps: int
    checkpoints: int

    def after(self, steps_done: int) -> "StageDuration":
        left = max(self.steps - steps_done, 0)
        return replace(self, steps=left, checkpoints=math.ceil(self.checkpoints * left / max(self.steps, 1)))


@dataclass(frozen=True)
class Duration:
    """In seconds. `evaluations` is their sum over the run, and `checkpoint` the time to write one."""

    start: float
    stages: dict[str, StageDuration]
    evaluations: float
    checkpoint: float
    assumption: str

    def after(self, steps_done: Mapping[str, int]) -> "Duration":
        """What is left of a run that resumes."""
        return replace(self, stages={name: stage.after(steps_done.get(name, 0)) for name, stage in self.stages.items()})

    @property
    def checkpoints(self) -> int:
        return sum(stage.checkpoints for stage in self.stages.values())

    @property
    def saving(self) -> float:
        return self.checkpoints * self.checkpoint

    @property
    def total(self) -> float:
        training = sum(stage.steps * stage.step for stage in self.stages.values())
        return self.start + training + self.evaluations + self.saving


def estimate_duration(run: Run, work: Workload, runs_here: bool, has_baseline: bool) -> Duration:
    in_bfloat16 = run.computes_in_bfloat16(work.hardware.bfloat16_device)
    speed = device_speed(work.hardware, in_bfloat16)
    device = _Device(run, work, speed, 2 if in_bfloat16 else 4)

    models = len(run.method.stages) if work.trains else 1
    if has_baseline:
        models += 1
    evaluations = models * device.evaluation(work.held_out_rows * (1 + run.eval.samples))
    if has_baseline and work.example_tokens:
        evaluations += device.prompted_evaluation()
    if run.eval.every_steps:
        # A stage's final evaluation, which is counted above, takes over the answers of one of these.
        count = sum(max(math.ceil(stage.steps / run.eval.every_steps) - 1, 0) for stage in work.stages.values())
        evaluations += count * device.evaluation(work.validation_rows or work.test_rows)

    checkpoint = work.checkpoint_bytes(run) / _DISK_BYTES_PER_SECOND
    interval = seconds_between_checkpoints(run, checkpoint)
    stages = {}
    for name, stage in work.stages.items():
        step = device.step(stage)
        checkpoints = _count_checkpoints(stage.trainer_fields(run), stage.steps, step, interval)
        stages[name] = StageDuration(step, stage.steps, checkpoints)
    start = _START_HERE if runs_here else _START_REMOTELY
    return Duration(start, stages, evaluations, checkpoint, speed.assumption)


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
        if not mine:
            return 0
        batches = math.ceil(mine / self.run.eval.batch_size)
        # Rows of similar length are answered together, so there is little padding.
        return batches * self._answering(mine / batches, self.work.mean_prompt)

    def prompted_evaluation(self) -> float:
        work = self.work
        mine = math.ceil(work.test_rows / work.hardware.world_size)
        length = work.mean_prompt + work.example_tokens
        batches = math.ceil(mine / smaller_batch(self.run, work.longest_prompt, work.example_tokens))
        seconds = batches * self._answering(mine / batches, length)
        if work.shares:
            # The examples are read once, and not for each row.
            operations = work.example_tokens * (2 * work.shape.linear + self._attention(length))
            seconds -= (mine - 1) * operations / self.speed.flops
        return seconds

    def step(self, stage: StageWork) -> float:
        return self._supervised_step(stage) if isinstance(stage, SupervisedWork) else self._sampled_step()

    def _sampled_step(self) -> float:
        run, work = self.run, self.work
        new = run.max_completion_tokens
        batch = derive_batch(run.batch, run.group_size, work.hardware.world_size)
        in_python = engine_of(run).uses_trained_model
        rows = batch.per_device * batch.accumulation
        groups = math.ceil(rows / run.group_size)
        if work.shares:
            length = work.mean_prompt
            limit = work.limit(run)
            tokens = groups * length + rows * new
            micro_batches = max(math.ceil(tokens / limit.tokens), math.ceil(rows / (limit.rows or rows)))
            # A group that is cut into several micro-batches has its prompt in each.
            tokens += max(micro_batches - groups, 0) * length
        else:
            length = work.longest_among(groups)
            micro_batches = batch.accumulation
            tokens = rows * (length + new)
        # On a CPU, stock TRL's output layer also scores the prompts.
        scored = rows * new if work.shares or work.hardware.gpu else tokens
        forward, update = self._passes(tokens, scored, length + new, micro_batches)
        iterations = run.trainer.get("num_iterations", 1)
        scoring = 0.0
        if run.trainer.get("beta"):
            scoring += forward  # The reference model.
        if iterations > 1 or not in_python:
            scoring += forward  # The policy that sampled is not the one being updated.
        if work.teacher:
            teacher = replace(self, work=replace(work, shape=work.teacher))
            teachers_forward, _ = teacher._passes(tokens, scored, length + new, micro_batches)
            scoring += forward + teachers_forward  # Both read the completions before the update.
        host = self.speed.host
        per_layer = host.compiled_decoding if work.shares and run.decoding.compile else host.decoding
        prompts = groups if work.shares or not in_python else rows
        generation = self._generation(prompts, rows, length, per_layer if in_python else 0)
        return update + (generation * (1 + run.batch.refill_rounds) + scoring) / iterations

    def _supervised_step(self, stage: SupervisedWork) -> float:
        run, work = self.run, self.work
        rows = stage.rows // work.hardware.world_size
        if work.shares:
            own = stage.tokens - stage.shared_tokens
            limit = work.limit(run)
            together = min(max((limit.tokens - stage.shared_tokens) // max(own, 1), 1), limit.rows or rows)
            micro_batches = math.ceil(rows / together)
            tokens = micro_batches * stage.shared_tokens + rows * own
        else:
            micro_batches = math.ceil(rows / (run.batch.per_device or DEFAULT_PER_DEVICE))
            tokens = rows * stage.tokens
        scored = rows * max(stage.tokens - work.mean_prompt, 1) if work.shares or work.hardware.gpu else tokens
        _, update = self._passes(tokens, scored, round(stage.tokens), micro_batches)
        return update

    def _passes(self, tokens: float, scored: float, context: int, micro_batches: int) -> tuple[float, float]:
        """A forward pass alone, and a whole update."""
        products = tokens * 2 * self.work.shape.linear
        attention = tokens * self._attention(context)
        head = scored * self._head
        host, layers = self.speed.host, self.work.shape.layers
        calls = micro_batches * layers * host.forward
        gathers = micro_batches if self.run.shards_weights else 0
        forward = self._with_exchanges(calls, (products + attention + head) / self.speed.flops, gathers)

        # The backward pass finds the gradients of the inputs and, without LoRA, of the weights. The head is redone.
        gradients = 1 if self.run.strategy.lora else 2
        operations, backward_calls = gradients * products + 2.5 * attention + (gradients + 1) * head, 2 * calls
        if self.run.trainer.get("activation_checkpointing", True):
            operations += products + attention
            backward_calls += calls
        # Under ZeRO-2 as well, each backward pass sends the other processes their shards of the gradients.
        exchanges = gathers + (gradients - 1) * micro_batches
        return forward, forward + self._with_exchanges(backward_calls, operations / self.speed.flops, exchanges)

    def _answering(self, rows: float, length: int) -> float:
        """An evaluation's batch is never compiled, and never goes to vLLM."""
        return self._generation(rows, rows, length, self.speed.host.decoding)

    def _generation(self, prompts: float, rows: float, length: int, host_per_layer: float) -> float:
        """vLLM costs the host nothing for each layer."""
        shape, speed = self.work.shape, self.speed
        new = self.run.max_completion_tokens
        prefill = prompts * length * (2 * shape.linear + self._attention(length)) / speed.flops
        read = (shape.weights + (prompts * length + rows * new / 2) * shape.cached) * self.size
        arithmetic = rows * (2 * shape.linear + self._head) / speed.flops + read / speed.memory
        token = speed.host.beside(shape.layers * host_per_layer, arithmetic)
        stays_sharded = host_per_layer and not self.run.trainer.get("ds3_gather_for_generation", True)
        gathering = self._with_exchanges(0, 0, 1) if self.run.shards_weights else 0
        return prefill + new * token + gathering * (new if stays_sharded else 1)

    def _with_exchanges(self, calls: float, arithmetic: float, exchanges: int) -> float:
        """A pass that also takes the whole model's shards to the other processes, so many times."""
        work, speed = self.work, self.speed
        others = 1 - 1 / work.hardware.world_size
        if others and self.run.strategy.deepspeed and work.trains:
            calls += exchanges * work.shape.layers * speed.host.exchange
            arithmetic += exchanges * others * work.shape.weights * self.size / speed.link
        return speed.host.beside(calls, arithmetic)

    def _attention(self, context: int) -> float:
        """One token's operations. On average it sees half of the context."""
        return 2 * context * self.work.shape.query * self.work.shape.layers

    @property
    def _head(self) -> float:
        return 2 * self.work.shape.hidden * self.work.shape.vocabulary
