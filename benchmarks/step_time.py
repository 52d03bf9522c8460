"""Times GRPO steps on the stock path and with share_prompts=auto, each as a real run in processes of its own."""

import argparse
import contextlib
import io
import statistics
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from omegaconf import OmegaConf

from benchmarks.workloads import write_random_model
from grpo_recipes import InputError, compose


@dataclass(frozen=True)
class Workload:
    prompts: int = 2
    group: int = 8
    completion_tokens: int = 64
    tool_factor: int = 1
    essay: bool = False


WORKLOADS = {
    "main": Workload(),
    "group4": Workload(group=4),
    "group16": Workload(prompts=1, group=16),
    "long_prompts": Workload(prompts=1, group=4, tool_factor=10),
    "long_completions": Workload(prompts=1, completion_tokens=512, essay=True),
}
_TIMES = {"generate": "generation_time", "score": "scoring_time", "update": "update_time", "step": "step_time"}


def main() -> None:
    options = _arguments()
    print(f"{'workload':<17}{'path':<14}{'prompt':>7}{'answer':>7}", *(f"{name + ' s':>10}" for name in _TIMES), end="")
    print(f"{'tokens':>9}{'peak GB':>9}{'estimate':>9}{'ratio':>7}", flush=True)
    with tempfile.TemporaryDirectory() as scratch:
        model = []
        if options.no_download:
            write_random_model(Path(scratch, "model"), options.layers)
            model = [f"model.id={scratch}/model"]
        for name in options.workloads:
            stock_seconds = None
            for sharing in options.paths:
                overrides = [
                    *_overrides(WORKLOADS[name], options),
                    *model,
                    f"share_prompts={sharing}",
                    f"output_dir={scratch}/{name}-{sharing}",
                    *options.set,
                ]
                figures = _measure(overrides, options.warmup)
                stock_seconds = figures["step_time"] if sharing == "false" else stock_seconds
                _print_row(name, sharing, figures, stock_seconds)


def _arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        "scripts/benchmark", description=__doc__, epilog="`scripts/benchmark methods` compares the methods."
    )
    source = parser.add_mutually_exclusive_group()
    source.add_argument("--data", help="a file of xLAM rows; without it, prompts are generated")
    source.add_argument("--no-download", action="store_true", help="random weights in SmolLM3's shape")
    parser.add_argument("--layers", type=int, default=36, help="layers of the random model (default: all 36)")
    parser.add_argument("--workloads", nargs="+", choices=WORKLOADS, default=list(WORKLOADS))
    parser.add_argument("--paths", nargs="+", choices=["false", "auto", "true"], default=["false", "auto"])
    parser.add_argument("--steps", type=int, default=2, help="steps that are averaged (default: 2)")
    parser.add_argument("--warmup", type=int, default=0, help="steps before those; use 1 on a GPU")
    parser.add_argument("--set", nargs="+", default=[], metavar="KEY=VALUE", help="overrides, such as strategy=zero3")
    return parser.parse_args()


def _overrides(workload: Workload, options: argparse.Namespace) -> list[str]:
    steps = options.warmup + options.steps
    path = f"'{Path(options.data).resolve()}'" if options.data else "null"
    return [
        *("model=smollm2_135m", "strategy=lora", "reward=tool_call_graded", "eval.size=0", "prompt.max_tokens=32768"),
        *(
            "dataset=builtin",
            "~dataset.distractors",
            "~dataset.tools",
            "~dataset.hold_out",
            "dataset._target_=benchmarks.workloads.examples",
        ),
        *(f"dataset.path={path}", f"dataset.tool_factor={workload.tool_factor}", f"dataset.essay={workload.essay}"),
        f"dataset.rows='${{product:{steps},${{batch.prompts_per_step}}}}'",
        f"batch.prompts_per_step={workload.prompts}",
        f"trainer.num_generations={workload.group}",
        f"trainer.max_completion_length={workload.completion_tokens}",
        f"trainer.max_steps={steps}",
        *("trainer.beta=0.1", "trainer.activation_checkpointing=false", "trainer.save_strategy=no"),
        *("guards.collapse.enabled=false", "check.ignore=[memory,rewards]"),
    ]


def _measure(overrides: list[str], warmup: int) -> dict[str, Any]:
    run = compose(*overrides)
    with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()):
        result = run.launch()
    if result.status != "finished":
        sys.exit(f"A run {result.status}: {result.reason}\n{run.folder.log.read_text()[-2000:]}")
    steps, state = run.folder.read_metrics()[warmup:], run.folder.read_state()
    names = (*_TIMES.values(), "computed_tokens", "completions/mean_length")
    return state | {name: statistics.fmean(step[name] for step in steps) for name in names}


def _print_row(workload: str, sharing: str, figures: dict[str, Any], stock_seconds: float | None) -> None:
    path = "stock" if sharing == "false" else f"{sharing}: {'shared' if figures['share_prompts'] else 'stock'}"
    lengths = f"{figures['data']['mean_prompt_tokens']:>7}{figures['completions/mean_length']:>7.0f}"
    ratio = f"{stock_seconds / figures['step_time']:.2f}" if stock_seconds else ""
    print(f"{workload:<17}{path:<14}{lengths}", *(f"{figures[name]:>10.2f}" for name in _TIMES.values()), end="")
    memory = "".join(f"{figures[f'{name}_memory_bytes'] / 2**30:>9.2f}" for name in ("peak", "estimated"))
    print(f"{figures['computed_tokens']:>9.0f}{memory}{ratio:>7}", flush=True)


if __name__ == "__main__":
    OmegaConf.register_new_resolver("product", lambda first, second: first * second)
    try:
        main()
    except InputError as error:
        sys.exit(f"error: {error}")
