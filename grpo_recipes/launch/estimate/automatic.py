"""Works out the settings that are `auto`, from the devices and the rows. docs/training.md gives the reasons.

The run folder stores the results, so a run keeps them when it resumes.
"""

import math
from typing import Any

from grpo_recipes.config.schema import LEAST_PROMPTS
from grpo_recipes.core.hardware import GB
from grpo_recipes.launch.estimate.memory import estimate, fits_well
from grpo_recipes.launch.estimate.workload import Workload
from grpo_recipes.run.changes import with_settings
from grpo_recipes.run.run import Run

_PROMPTS_PER_DEVICE = (16, 12, 8, 6, 4, 3, 2, 1)
_LEAST_STEPS_PER_EPOCH = 8
_MOST_OF_MEMORY = 0.9
_USUAL_STEPS = 100
# With these, 8 GPUs can go once through 76,800 rows, and one GPU's run is no longer than usual.
_MOST_STEPS_PER_GPU = 75
_WARMUP_STEPS = 10
_LEAST_STEPS_WITH_WARMUP = 50


def settle_automatic(run: Run, work: Workload, rows: int, rows_for_all: int) -> Run:
    """Of the training `rows`, every stage can use `rows_for_all`."""
    if run.batch.prompts_per_step == "auto":
        run = with_settings(run, {"batch.prompts_per_step": _prompts_per_step(run, work, rows_for_all)})
    if run.trainer.get("max_steps") == "auto":
        run = with_settings(run, {"trainer.max_steps": _max_steps(run, work, rows)})
    run = with_settings(run, {"trainer": _with_schedule(run, rows)})
    if run.trainer.get("activation_checkpointing") == "auto":
        run = _with_checkpointing_if_needed(run, work)
    return run


def grpo_steps(run: Run, rows: int) -> int:
    """Until `auto` is settled, the least that it can be."""
    steps = run.trainer.get("max_steps", -1)
    if steps == "auto":
        return _USUAL_STEPS
    if steps > 0:
        return steps
    return math.ceil(run.trainer.get("num_train_epochs", 1) * _steps_per_epoch(run, rows))


def _with_checkpointing_if_needed(run: Run, work: Workload) -> Run:
    """Activation checkpointing computes each layer twice. It stays on where the memory is not known."""
    keeping = with_settings(run, {"trainer.activation_checkpointing": False})
    return keeping if fits_well(keeping, work) else with_settings(run, {"trainer.activation_checkpointing": True})


def _prompts_per_step(run: Run, work: Workload, rows: int) -> int:
    """Whole groups for each device: as many as fit, and as leave several steps in a pass over the rows."""
    devices, memory_gb = work.hardware.world_size, work.hardware.memory_gb
    for per_device in _PROMPTS_PER_DEVICE:
        prompts = per_device * devices
        if not LEAST_PROMPTS < prompts <= rows / _LEAST_STEPS_PER_EPOCH:
            continue
        candidate = with_settings(run, {"batch.prompts_per_step": prompts})
        if not memory_gb or estimate(candidate, work).needed <= _MOST_OF_MEMORY * memory_gb * GB:
            return prompts
    return LEAST_PROMPTS


def _max_steps(run: Run, work: Workload, rows: int) -> int:
    gpus = work.hardware.world_size if work.hardware.gpu else 0
    return max(_USUAL_STEPS, min(_steps_per_epoch(run, rows), _MOST_STEPS_PER_GPU * gpus))


def _with_schedule(run: Run, rows: int) -> dict[str, Any]:
    trainer = dict(run.trainer)
    if trainer.get("warmup_steps") == "auto":
        del trainer["warmup_steps"]
        if grpo_steps(run, rows) >= _LEAST_STEPS_WITH_WARMUP and trainer.get("lr_scheduler_type") != "constant":
            trainer["warmup_steps"] = _WARMUP_STEPS
    if trainer.get("lr_scheduler_type") == "auto":
        # transformers' `constant` ignores a warm-up.
        trainer["lr_scheduler_type"] = "constant_with_warmup" if trainer.get("warmup_steps") else "constant"
    return trainer


def _steps_per_epoch(run: Run, rows: int) -> int:
    return rows // run.batch.prompts * run.trainer.get("num_iterations", 1)
