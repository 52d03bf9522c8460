"""Refuses a gate that could never be judged, before anything is paid for."""

from collections.abc import Iterator, Sequence

from grpo_recipes.core.example import RenderedExample
from grpo_recipes.core.finding import Finding
from grpo_recipes.run.reward_terms import measures_reward
from grpo_recipes.run.run import Run


def check_gate(run: Run, test_rows: Sequence[RenderedExample], has_baseline: bool) -> Iterator[Finding]:
    has_minimum = run.eval.min_accuracy is not None
    if (has_minimum or run.eval.no_worse) and not test_rows:
        name = "eval.min_accuracy" if has_minimum else "eval.no_worse"
        yield Finding(f"{name} cannot be judged without test rows. Set eval.size above 0, or leave the gate out.")
    elif has_minimum and measures_reward(run.reward, [row.example for row in test_rows]):
        yield Finding(
            "eval.min_accuracy cannot be judged, since this run measures a mean reward and no accuracy. "
            "Name a reward.judge, set reward.measure=accuracy, or use eval.no_worse=true."
        )
    if run.eval.no_worse and not has_baseline:
        yield Finding("eval.no_worse needs a model to compare with. Set eval.baseline, or evaluate a run: eval RUN.")
