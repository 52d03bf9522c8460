"""The callback that logs each step, applies the guards and decides when a checkpoint is due."""

import math
import time
from collections.abc import Callable
from typing import Any

import torch
from transformers import TrainerCallback

from grpo_recipes.store.results import Metrics
from grpo_recipes.system.signals import interruption
from grpo_recipes.training import guards
from grpo_recipes.training.checkpointing import CheckpointTimer
from grpo_recipes.training.context import StageContext
from grpo_recipes.training.resumable import NonFinite


class NothingToTrain(Exception):
    """A resumed run is at its end already, where transformers would train one step too many."""


class WeightsSpoiled(Exception):
    """DeepSpeed updates inside the backward pass, so a non-finite gradient is seen only afterwards."""


class StepCallback(TrainerCallback):
    def __init__(
        self,
        context: StageContext,
        before_first_step: Callable[[], None],
        evaluate: Callable[[], dict[str, float]],
        timer: CheckpointTimer | None,
    ) -> None:
        self._evaluate, self._timer = evaluate, timer
        self.guard_reason: str | None = None
        self.interrupted_by: str | None = None
        self._context, self._run, self._status = context, context.run, context.status
        self._before_first_step = before_first_step
        self._history: list[Metrics] = []
        self._held_out: list[tuple[float, int]] = []
        self._save_due = False
        self._last_log, self._baseline_time = 0.0, 0.0

    def best_step(self) -> int | None:
        """With eval.keep_best, the latest of the steps that were best on the validation rows."""
        return max(self._held_out)[1] if self._held_out and self._run.eval.keep_best else None

    def on_train_begin(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        # A checkpoint brings its own intervals, and the settings must win.
        state.compute_steps(args, state.max_steps)
        started = time.perf_counter()
        self._before_first_step()
        self._last_log = time.perf_counter()
        self._baseline_time = self._last_log - started - self._context.prompted_seconds
        if self._timer:
            self._timer.restart(save_seconds=0)
        for logs in state.log_history:
            self._remember(logs, state.max_steps)
        self.guard_reason = self._stop_reason()
        if self.guard_reason or state.global_step >= state.max_steps:
            raise NothingToTrain
        self._status.update(phase=self._context.training_phase)

    def on_pre_optimizer_step(self, args: Any, state: Any, control: Any, model: Any = None, **_: Any) -> None:
        gradients = [weight.grad for weight in model.parameters() if weight.grad is not None]
        if gradients and not args.deepspeed and not torch.nn.utils.get_total_norm(gradients).isfinite():
            raise NonFinite("gradient")

    def on_log(self, args: Any, state: Any, control: Any, logs: Any = None, **_: Any) -> None:
        if "loss" not in logs:
            return  # The summary after the last step.
        overflowed = not math.isfinite(logs.get("grad_norm") or 0)
        if overflowed and args.deepspeed:
            raise WeightsSpoiled
        every = self._run.eval.every_steps
        if every and not overflowed and (state.global_step % every == 0 or state.global_step == state.max_steps):
            # The checkpoint's history gets these too, so that a resumed run knows its best step.
            figures = self._evaluate()
            state.log_history[-1].update(figures)
            logs = logs | figures
        metrics = {"step": state.global_step, **logs, **self._times(state.global_step)}
        self._status.log_step(self._context.log, metrics)
        self._remember(metrics, state.max_steps)
        if overflowed:
            # Clipping by an infinite norm left a gradient of zero, so the weights are sound.
            raise NonFinite("gradient norm")
        # With num_iterations above 1, steps reuse completions that no checkpoint holds.
        if state.global_step % getattr(args, "num_iterations", 1) and state.global_step < state.max_steps:
            self._save_due = self._save_due or control.should_save
            control.should_save = False
            return
        control.should_save = control.should_save or self._save_due or self.best_step() == state.global_step
        self._save_due = False
        if self._timer and self._timer.is_due():
            control.should_save = True
        self.guard_reason = self._stop_reason()
        self.interrupted_by = interruption()
        if self.guard_reason or self.interrupted_by:
            control.should_save = control.should_training_stop = True
        if control.should_save:
            self._status.update(phase="saving a checkpoint")

    def on_save(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        if self._timer:
            self._timer.restart(save_seconds=time.perf_counter() - self._last_log)
        self._status.update(phase=self._context.training_phase)

    def _times(self, step: int) -> dict[str, float]:
        """Unlike step_time, wall_time has the optimizer, checkpoints and evaluations in it."""
        now = time.perf_counter()
        times = {"wall_time": now - self._last_log}
        self._last_log = now
        if step == 1:
            times["baseline_time"] = self._baseline_time
        return times

    def _remember(self, metrics: Metrics, max_steps: int) -> None:
        held_out = metrics.get("eval/accuracy", metrics.get("eval/reward"))
        if held_out is not None:
            self._held_out.append((held_out, metrics["step"]))
        # The guards read only the steps that sampled completions.
        if "signal_rate" in metrics:
            self._history.append(metrics)
            self._status.warn(guards.format_only_warning(self._history, max_steps))

    def _stop_reason(self) -> str | None:
        masks_truncated = bool(self._run.trainer.get("mask_truncated_completions"))
        return guards.stop_reason(self._history, self._run.guards, masks_truncated)
