"""Rules that stop or flag a run that is going nowhere. They read only the logged metrics, oldest first."""

import itertools
import statistics
from collections.abc import Callable, Sequence

from grpo_recipes.config.schema import CollapseGuard, Guards, NoSignalGuard
from grpo_recipes.store.results import Metrics

_FORMAT_ONLY_STEPS = 5


def stop_reason(history: Sequence[Metrics], guards: Guards, masks_truncated: bool = False) -> str | None:
    return (
        _collapse(history, guards.collapse)
        or _no_signal(history, guards.no_signal, masks_truncated)
        or _nothing_accepted(history, guards.no_signal)
    )


def format_only_warning(history: Sequence[Metrics], max_steps: int) -> str | None:
    def format_only(step: Metrics) -> bool:
        is_full = (step.get("rewards/format_reward/mean") or 0) >= 0.95
        return is_full and "full_match_rate" in step and _without_an_example(step)

    if len(_stretch(history, format_only)) < min(_FORMAT_ONLY_STEPS, max_steps):
        return None
    return (
        "the format reward is full while no answer is correct, so a rising reward shows only the format. "
        "Try method=sft_grpo, reward=tool_call_graded, more examples in prompt.tools_text, easier rows or a "
        "larger model."
    )


def _collapse(history: Sequence[Metrics], guard: CollapseGuard) -> str | None:
    def collapsed(step: Metrics) -> bool:
        clipped = step["completions/clipped_ratio"] >= guard.clipped_ratio - 1e-6  # A mean may be rounded down.
        return step["step"] >= guard.from_step and clipped and _without_an_example(step)

    stretch = _stretch(history, collapsed)
    if not guard.enabled or len(stretch) < guard.patience:
        return None
    if guard.spare_improving and _improving(history[-max(len(stretch), 2) :][-4 * guard.patience :]):
        return None
    return (
        f"collapse: since step {stretch[0]['step']}, at least {guard.clipped_ratio:.0%} of completions were cut off "
        "and none was correct. Raise trainer.max_completion_length, lower the learning rate, or set "
        "guards.collapse.enabled=false."
    )


def _no_signal(history: Sequence[Metrics], guard: NoSignalGuard, masks_truncated: bool) -> str | None:
    stretch = _stretch(history, lambda step: not (step["signal_rate"] or step.get("guided_rate")))
    if not guard.enabled or len(stretch) < guard.patience:
        return None
    cut = statistics.fmean(step["completions/clipped_ratio"] for step in stretch) if masks_truncated else 0
    if cut >= 0.5:
        return (
            f"no signal: for {len(stretch)} steps nothing was learned. {cut:.0%} of completions were cut off, and "
            "trainer.mask_truncated_completions leaves those out. Raise trainer.max_completion_length, set "
            "trainer.mask_truncated_completions=false, or set guards.no_signal.enabled=false."
        )
    solved = all(step.get("full_match_rate") == 1 for step in stretch)
    advice = (
        "Every answer is correct: train on harder rows"
        if solved
        else "Use method=sft_grpo or a graded reward, raise trainer.temperature or trainer.num_generations"
    )
    return (
        f"no signal: for {len(stretch)} steps all completions of each prompt earned the same reward. "
        f"{advice}, or set guards.no_signal.enabled=false."
    )


def _nothing_accepted(history: Sequence[Metrics], guard: NoSignalGuard) -> str | None:
    """Partial credit is a signal for GRPO, and none for rejection sampling."""
    stretch = _stretch(history, lambda step: step.get("accepted_rate") == 0)
    if not guard.enabled or len(stretch) < guard.patience:
        return None
    return (
        f"no signal: for {len(stretch)} steps no completion was accepted. Use method=sft_rejection, raise "
        "trainer.num_generations, or set guards.no_signal.enabled=false."
    )


def _without_an_example(step: Metrics) -> bool:
    """No correct completion, gold answer or teacher showed the model what is wanted."""
    return not (step.get("full_match_rate") or step.get("guided_rate") or "teacher_kl" in step)


def _stretch(history: Sequence[Metrics], holds: Callable[[Metrics], bool]) -> list[Metrics]:
    """The latest steps in a row for which the condition holds."""
    return list(itertools.takewhile(holds, reversed(history)))[::-1]


def _improving(steps: Sequence[Metrics]) -> bool:
    """Whether the total or any one reward is higher in the later half of these steps."""
    for name in steps[-1]:
        if name == "reward" or (name.startswith("rewards/") and name.endswith("/mean")):
            values = [step[name] for step in steps if step.get(name) is not None]
            half = len(values) // 2
            if half and statistics.fmean(values[half:]) > statistics.fmean(values[:half]) + 1e-6:
                return True
    return False
