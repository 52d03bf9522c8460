"""The sizes from which a run's memory and duration are estimated."""

import math
import statistics
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from grpo_recipes.config.checkpoints import sft_saving
from grpo_recipes.core.hardware import Hardware
from grpo_recipes.engine.shape import Shape
from grpo_recipes.engine.sharing.micro_batches import micro_batch_limit
from grpo_recipes.engine.sharing.tree import MicroBatchLimit
from grpo_recipes.run.run import Run


@dataclass(frozen=True)
class SampledWork:
    """A stage that samples completions and learns from them. The run's settings give a step's sizes."""

    steps: int

    def trainer_fields(self, run: Run) -> dict[str, Any]:
        return run.trainer


@dataclass(frozen=True)
class SupervisedWork:
    """`rows` are those of one step. Of a row's mean `tokens`, `shared_tokens` are the same in all."""

    steps: int
    rows: int
    tokens: float
    shared_tokens: int

    def trainer_fields(self, run: Run) -> dict[str, Any]:
        return sft_saving(run)


StageWork = SampledWork | SupervisedWork


@dataclass(frozen=True)
class Workload:
    """`prompts` has the prompts' lengths in tokens, in ascending order. An evaluation has no `stages`."""

    shape: Shape
    hardware: Hardware
    prompts: Sequence[int]
    test_rows: int
    validation_rows: int
    shares: bool
    stages: Mapping[str, StageWork] = field(default_factory=dict)
    # Where the device has room for more than the default.
    micro_batch_tokens: int | None = None
    # What the examples of the baseline `prompted` add to a prompt.
    example_tokens: int = 0
    teacher: Shape | None = None

    def limit(self, run: Run) -> MicroBatchLimit:
        return micro_batch_limit(run, self.longest_prompt, self.micro_batch_tokens)

    def trained_weights(self, run: Run) -> int:
        return self.shape.adapter if run.strategy.lora else self.shape.weights

    def checkpoint_bytes(self, run: Run) -> int:
        """The weights that are trained and Adam's two moments. DeepSpeed also stores its master weights."""
        in_bfloat16 = run.in_bfloat16(self.hardware.bfloat16_device) and not run.strategy.lora
        size = (2 if in_bfloat16 else 4) + 8
        if run.strategy.deepspeed:
            size += 4
        return size * self.trained_weights(run)

    @property
    def trains(self) -> bool:
        return bool(self.stages)

    @property
    def sampled_steps(self) -> int:
        return sum(stage.steps for stage in self.stages.values() if isinstance(stage, SampledWork))

    @property
    def held_out_rows(self) -> int:
        return self.test_rows + self.validation_rows

    @property
    def mean_prompt(self) -> int:
        return round(statistics.fmean(self.prompts))

    @property
    def longest_prompt(self) -> int:
        return self.prompts[-1]

    def longest_among(self, count: int) -> int:
        """The length to expect of the longest of so many prompts, to which stock TRL pads the others."""
        return self.prompts[math.ceil(len(self.prompts) * count / (count + 1)) - 1]
