"""Times one step again and again in one process, alone and beside a program that keeps a core busy.

A shared machine's speed drifts by more than the differences in question, so the two ways of waiting take turns.
"""

import argparse
import contextlib
import functools
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from benchmarks import step_time
from grpo_recipes.system.busy_cores import yielding_to_other_programs
from grpo_recipes.system.host import temporary_environment
from grpo_recipes.training.context import StageContext
from grpo_recipes.training.grpo import Grpo
from grpo_recipes.training.grpo_trainer import GrpoTrainer

_WAYS: dict[str, Callable[[], contextlib.AbstractContextManager[None]]] = {
    "OpenMP's own": contextlib.nullcontext,
    "ours": yielding_to_other_programs,
}
_WARM_UP = 2


class Repeated(Grpo):
    def __init__(self, turns: int) -> None:
        self._turns = turns

    def build_trainer(self, context: StageContext) -> GrpoTrainer:
        trainer = super().build_trainer(context)
        training_step = trainer.training_step

        def repeated(*arguments: Any) -> Any:
            step = functools.partial(training_step, *arguments)
            if trainer.accelerator.sync_gradients:
                (context.run.folder.path / "busy.json").write_text(json.dumps(_times(step, self._turns)))
            return step()

        trainer.training_step = repeated  # type: ignore[method-assign, assignment]
        return trainer


def _times(step: Callable[[], object], turns: int) -> dict[str, list[float]]:
    del os.environ["GOMP_SPINCOUNT"]
    times: dict[str, list[float]] = defaultdict(list)

    def measure(place: str, way: str) -> None:
        with _WAYS[way]():
            start = time.perf_counter()
            step()
            times[f"{place}, {way}"].append(time.perf_counter() - start)

    for _ in range(_WARM_UP):
        step()
    for turn in range(turns):
        for way in sorted(_WAYS, reverse=turn % 2 == 1):
            measure("alone", way)
    with _busy_program():
        for way in ("ours", "ours", "ours", "OpenMP's own"):
            measure("beside a busy program", way)
    return times


@contextlib.contextmanager
def _busy_program() -> Iterator[None]:
    with subprocess.Popen([sys.executable, "-c", "while True: pass"]) as program:
        try:
            yield
        finally:
            program.kill()


def main() -> None:
    parser = argparse.ArgumentParser("scripts/benchmark busy", description=__doc__)
    parser.add_argument("--data", help="a file of xLAM rows; without it, prompts are generated")
    parser.add_argument("--layers", type=int, default=6, help="of SmolLM2-135M's 30 (default: 6)")
    parser.add_argument("--turns", type=int, default=12, help="steps alone for each way of waiting (default: 12)")
    options = parser.parse_args()
    of_step = step_time.arguments(["--steps=1"])
    of_step.data = options.data
    overrides = [
        *step_time.timed(step_time.WORKLOADS["main"], of_step),
        *("method.stages.grpo._target_=benchmarks.busy.Repeated", f"+method.stages.grpo.turns={options.turns}"),
        f"trainer.model_init_kwargs.num_hidden_layers={options.layers}",
    ]
    # This is OpenMP's own value. Once it is set, the worker leaves the waiting to the measurement.
    with tempfile.TemporaryDirectory() as scratch, temporary_environment(GOMP_SPINCOUNT="300000"):
        folder = step_time.launch([*overrides, f"output_dir={Path(scratch, 'run')}"])
        times = json.loads((folder.path / "busy.json").read_text())
    for name, seconds in times.items():
        print(f"{name:<40}median {statistics.median(seconds):.2f} s, from {min(seconds):.2f} to {max(seconds):.2f}")


if __name__ == "__main__":
    main()
