"""Collects the figures of one step."""

import statistics
import time
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from trl.trainer.utils import nanstd

from grpo_recipes.data.parts import OTHER
from grpo_recipes.system import ranks
from grpo_recipes.training.step.groups import Group, trajectories_of

_MOST_PARTS = 24


class StepMetrics:
    """The log gets the mean of each name's `values`, and null where there are none."""

    def __init__(self, device: torch.device) -> None:
        self.values: dict[str, list[float]] = defaultdict(list)
        # Further columns for the table of completions.
        self.columns: dict[str, list[Any]] = defaultdict(list)
        self.seconds: dict[str, float] = defaultdict(float)
        self._own: dict[str, list[float]] = defaultdict(list)
        self._device = device

    def add(self, name: str, value: float) -> None:
        """A figure that is the same on every rank."""
        self.values[name].append(value)

    def add_own(self, name: str, value: float) -> None:
        """A figure of this rank's, which `pool_ranks` joins with the others'."""
        self._own[name].append(value)

    def add_column(self, name: str, values: list[Any]) -> None:
        self.columns[name] += values

    def pool_ranks(self) -> None:
        """All ranks call this together."""
        for theirs in ranks.gather(dict(self._own)):
            for name, values in theirs.items():
                self.values[name] += values
        self._own.clear()

    @contextmanager
    def timing(self, phase: str) -> Iterator[None]:
        started = time.perf_counter()
        yield
        if self._device.type == "cuda":
            torch.cuda.synchronize()
        self.seconds[phase] += time.perf_counter() - started


def add_lengths(metrics: StepMetrics, groups: Sequence[Group], stops: Sequence[int]) -> None:
    completions = [trajectory.completion for trajectory in trajectories_of(groups)]
    lengths = [sum(completion.mask) for completion in completions]
    terminated = [sum(completion.mask) for completion in completions if completion.tokens[-1] in stops]
    metrics.add("completions/clipped_ratio", (len(lengths) - len(terminated)) / len(lengths))
    for name, values in {"length": lengths, "terminated_length": terminated or [0]}.items():
        metrics.add(f"completions/mean_{name}", statistics.fmean(values))
        metrics.add(f"completions/min_{name}", min(values))
        metrics.add(f"completions/max_{name}", max(values))


def logged_parts(parts: Sequence[str]) -> list[str] | None:
    """Each row's part in the log, where all but the largest count as one. With a single part there is none."""
    largest = dict(Counter(parts).most_common(_MOST_PARTS))
    if len(largest) < 2:
        return None
    return [part.replace("/", "_") if part in largest else OTHER for part in parts]


def add_parts(metrics: StepMetrics, groups: Sequence[Group], parts: Sequence[str]) -> None:
    """Counts completions, and not shares, so that steps can be added up. A part that was not drawn has no entry."""
    counts: Counter[str] = Counter()
    for group in groups:
        counts[f"parts/{parts[group.row]}/correct"] += group.correct
        counts[f"parts/{parts[group.row]}/sampled"] += group.scored
    for name, count in sorted(counts.items()):
        metrics.add(name, count)


def add_rewards(metrics: StepMetrics, groups: Sequence[Group]) -> None:
    trajectories = trajectories_of(groups)
    for name in trajectories[0].terms:
        values = torch.tensor([trajectory.terms[name] for trajectory in trajectories])
        metrics.add(f"rewards/{name}/mean", values.nanmean().item())
        metrics.add(f"rewards/{name}/std", nanstd(values).item())
    rewards = torch.tensor([trajectory.reward for trajectory in trajectories])
    metrics.add("reward", rewards.nanmean().item())
    metrics.add("reward_std", nanstd(rewards).item())
    # frac_reward_zero_std cannot serve: with scale_rewards=batch it looks at the whole batch.
    metrics.add("signal_rate", statistics.fmean(group.has_signal for group in groups))
