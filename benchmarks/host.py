"""Measures what the host spends on a model of 36 tiny layers, whose arithmetic costs next to nothing.

A GPU computes while the host prepares its next kernels, so it can be no faster than this.
"""

import argparse
import json
import statistics
import tempfile
import time
from pathlib import Path
from typing import Any

import torch
from torch._inductor.output_code import CompiledFxGraph
from transformers import TrainerCallback

from benchmarks.step_time import launch
from benchmarks.workloads import TINY, write_random_model
from grpo_recipes.engine.decoding import lean_layers
from grpo_recipes.engine.decoding.loop import Loop
from grpo_recipes.engine.decoding.passes import QueuedPasses
from grpo_recipes.system import ranks
from grpo_recipes.system.host import temporary_environment
from grpo_recipes.training.context import StageContext
from grpo_recipes.training.grpo import Grpo
from grpo_recipes.training.grpo_trainer import GrpoTrainer

# ZeRO-3 records its trace in the first steps, and the compiler compiles.
_WARM_UP, _STEPS = 3, 4
_ZERO3 = [
    *("strategy=zero3", "backend.processes=2"),
    # So small a model would stay gathered between its forward and backward pass, which a large one does not.
    "+strategy.deepspeed.zero_optimization.stage3_max_reuse_distance=0",
]
CASES = {
    "eager": ["strategy=full"],
    "compiled": ["strategy=full", "decoding.compile=true"],
    "zero3": _ZERO3,
    "zero3_compiled": [*_ZERO3, "decoding.compile=true"],
}


class Measured(Grpo):
    """Runs as on a GPU, in passes of one shape, and leaves each step's figures in the run folder."""

    def build_trainer(self, context: StageContext) -> GrpoTrainer:
        trainer = super().build_trainer(context)
        lean_layers.LARGEST_COPY_BYTES = 0  # Only a CPU packs its weights, and oneDNN's calls take longer.
        if not context.run.decoding.compile:
            vars(trainer.generation)["passes"] = QueuedPasses()
        trainer.add_callback(_Meter(context.run.folder.path / "host.json", context.run.shards_weights))
        return trainer


class _Meter(TrainerCallback):
    def __init__(self, file: Path, shards_weights: bool) -> None:
        self._file, self._steps = file, list[dict[str, float]]()
        self._passes = _time_calls(Loop, "_one_pass")
        # A CPU calls and computes a graph's kernels one by one, where a GPU is told once to replay them.
        self._graphs = _time_calls(CompiledFxGraph, "__call__")
        self._prefetches = 0
        if shards_weights:
            from deepspeed.runtime.zero.partitioned_param_profiler import PartitionedParameterProfiler

            # DeepSpeed tells its profiler of each fetch, even where that is switched off.
            PartitionedParameterProfiler.start_event = self._count_prefetch

    def _count_prefetch(self, event: str) -> None:
        self._prefetches += "prefetch" in event

    def on_step_begin(self, *_: object, **__: object) -> None:
        self._passes.clear()
        self._graphs.clear()
        self._start = self._counters()

    def on_step_end(self, *_: object, **__: object) -> None:
        step = {name: value - self._start[name] for name, value in self._counters().items()}
        step |= {"without passes s": step["step s"] - sum(self._passes), "pass ms": 1e3 * statistics.mean(self._passes)}
        step["without kernels ms"] = step["pass ms"] - 1e3 * sum(self._graphs) / len(self._passes)
        step["graphs in all"] = self._counters()["new graphs"]
        self._steps.append(step)
        if ranks.rank() == 0:
            self._file.write_text(json.dumps(self._steps))

    def _counters(self) -> dict[str, float]:
        group: Any = torch.distributed.group.WORLD
        return {
            "collectives": group._get_sequence_number_for_group() if group else 0,
            "prefetches": self._prefetches,
            "new graphs": torch._dynamo.utils.counters["stats"]["unique_graphs"],
            "step s": time.process_time(),
        }


def _time_calls(owner: type, name: str) -> list[float]:
    """A list that gains the seconds of each call of that method."""
    method, seconds = getattr(owner, name), list[float]()

    def timed(*arguments: Any) -> Any:
        start = time.thread_time()
        result = method(*arguments)
        seconds.append(time.thread_time() - start)
        return result

    setattr(owner, name, timed)
    return seconds


def main() -> None:
    parser = argparse.ArgumentParser("scripts/benchmark host", description=__doc__)
    parser.add_argument("--cases", nargs="+", choices=CASES, default=list(CASES))
    parser.add_argument("--layers", type=int, default=36)
    parser.add_argument("--set", nargs="+", default=[], metavar="KEY=VALUE", help="overrides")
    options = parser.parse_args()
    # One thread prepares a GPU's kernels, and it waits for no others.
    with tempfile.TemporaryDirectory() as scratch, temporary_environment(OMP_NUM_THREADS="1"):
        write_random_model(Path(scratch, "model"), options.layers, TINY)
        for case in options.cases:
            folder = launch([*_task(scratch), *CASES[case], f"output_dir={scratch}/{case}", *options.set])
            steps = json.loads((folder.path / "host.json").read_text())[_WARM_UP:]
            means = (f"{name} {statistics.mean(step[name] for step in steps):.4g}" for name in steps[0])
            print(f"{case:<16}", ", ".join(means), flush=True)


def reward(completion_ids: list[list[int]], **_: object) -> list[float]:
    """It differs within every group, so no completion is skipped."""
    return [sum(ids) % 7 / 7 for ids in completion_ids]


def _task(scratch: str) -> list[str]:
    return [
        *("model=smollm2_135m", f"model.id={scratch}/model", "method.stages.grpo._target_=benchmarks.host.Measured"),
        *("dataset=builtin", "dataset.tools=1", "dataset.distractors=0", "dataset.rows=32", "prompt.tool_style=brief"),
        *("reward=none", "reward.terms.random._target_=benchmarks.host.reward", "eval.size=0", "share_prompts=true"),
        *("batch.prompts_per_step=2", "trainer.num_generations=4", "decoding.draft_tokens=1"),
        *("trainer.max_completion_length=16", f"trainer.max_steps={_WARM_UP + _STEPS}", "trainer.save_strategy=no"),
        *("check.ignore=[memory,rewards]", "guards.collapse.enabled=false", "wandb.mode=disabled"),
    ]


if __name__ == "__main__":
    main()
