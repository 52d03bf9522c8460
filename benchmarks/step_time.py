"""Times GRPO steps of stock TRL and of ours, each as a real run in processes of its own."""

import argparse
import contextlib
import io
import statistics
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from benchmarks.workloads import write_random_model
from grpo_recipes import InputError, compose
from grpo_recipes.store.folder import RunFolder

SUPERVISED_STEPS, _SUPERVISED_ROWS = 40, 2


@dataclass(frozen=True)
class Workload:
    """With `supervised`, the model first takes supervised steps on other rows."""

    prompts: int = 2
    group: int = 8
    completion_tokens: int = 64
    tool_factor: int = 1
    essay: bool = False
    supervised: bool = False
    episodes: bool = False


WORKLOADS = {
    "main": Workload(),
    "trained": Workload(supervised=True),
    "episodes": Workload(completion_tokens=320, supervised=True, episodes=True),
    "group4": Workload(group=4),
    "group16": Workload(prompts=1, group=16),
    "long_prompts": Workload(prompts=1, group=4, tool_factor=10),
    "long_completions": Workload(prompts=1, completion_tokens=512, essay=True),
}
# The names `false`, `auto` and `true` are the values of `share_prompts`.
PATHS = {
    "false": ["share_prompts=false"],
    "batching": ["share_prompts=false", "trainer.use_transformers_continuous_batching=true"],
    "vllm": ["share_prompts=false", "rollout=vllm"],
    "auto": ["share_prompts=auto"],
    "true": ["share_prompts=true"],
    "compiled": ["share_prompts=auto", "decoding.compile=true"],
}
_TIMES = {"generate": "generation_time", "score": "scoring_time", "update": "update_time", "step": "step_time"}
_COLUMNS = ("prompt", "answer", "turns", *(f"{name} s" for name in _TIMES), "tokens", "peak GB", "estimate", "ratio")


def main() -> int:
    options, failures = arguments(), 0
    print(f"{'workload':<17}{'path':<17}", *(f"{name:>10}" for name in _COLUMNS), sep="", flush=True)
    with tempfile.TemporaryDirectory() as scratch:
        model = []
        if options.no_download:
            write_random_model(Path(scratch, "model"), options.layers)
            model = [f"model.id={scratch}/model"]
        for name in options.workloads:
            workload, stock_seconds = WORKLOADS[name], None
            start = (
                [_supervise(name, model, options.models or Path(scratch), options)] if workload.supervised else model
            )
            for path in options.paths:
                overrides = [*timed(workload, options), *start, *PATHS[path], f"output_dir={scratch}/{name}-{path}"]
                try:
                    figures = _figures(launch([*overrides, *options.set]), options.warmup)
                except InputError as error:
                    failures += 1
                    print(f"{name:<17}{path:<17}failed: {error}", flush=True)
                    continue
                stock_seconds = figures["step_time"] if path == "false" else stock_seconds
                _print_row(name, path, figures, stock_seconds)
    return 2 if failures else 0


def arguments(given: list[str] | None = None) -> argparse.Namespace:
    others = "The other benchmarks are `scripts/benchmark methods`, `busy`, `host`, `gpu` and `rehearse`."
    parser = argparse.ArgumentParser("scripts/benchmark", description=__doc__, epilog=others)
    source = parser.add_mutually_exclusive_group()
    source.add_argument("--data", help="a file of xLAM rows; without it, prompts are generated")
    source.add_argument("--no-download", action="store_true", help="random weights in SmolLM3's shape")
    parser.add_argument("--layers", type=int, default=36, help="layers of the random model (default: all 36)")
    parser.add_argument("--workloads", nargs="+", choices=WORKLOADS, default=list(WORKLOADS))
    parser.add_argument("--paths", nargs="+", choices=PATHS, default=["false", "auto"], help="false is stock TRL")
    parser.add_argument("--prompts", type=int, help="prompts in a step (default: the workload's)")
    parser.add_argument("--steps", type=int, default=3, help="steps that are averaged (default: 3)")
    parser.add_argument("--warmup", type=int, default=0, help="steps before those; use 1 on a GPU")
    parser.add_argument("--seed", type=int, default=0, help="draws the rows")
    parser.add_argument("--models", type=Path, help="a folder that keeps the supervised models for the next time")
    parser.add_argument("--set", nargs="+", default=[], metavar="KEY=VALUE", help="overrides, such as strategy=zero3")
    return parser.parse_args(given)


def _task(workload: Workload, rows: int, supervised: bool, options: argparse.Namespace) -> list[str]:
    dataset = {"rows": rows, "seed": options.seed, "supervised": supervised}
    if workload.episodes:
        task = ["tools=calculator", "reward=orchestrator", "tools.max_turns=5", "tools.max_turn_tokens=64"]
        dataset |= {"_target_": "benchmarks.workloads.episodes"}
    else:
        task = ["reward=tool_call_graded"]
        path = f"'{Path(options.data).resolve()}'" if options.data else "null"
        dataset |= {"_target_": "benchmarks.workloads.examples", "path": path}
        dataset |= {"tool_factor": workload.tool_factor, "essay": workload.essay}
    return [
        *("model=smollm2_135m", "strategy=lora", "eval.size=0", "prompt.max_tokens=32768", *task),
        *("dataset=builtin", "~dataset.distractors", "~dataset.tools", "~dataset.hold_out"),
        *(f"++dataset.{key}={value}" for key, value in dataset.items()),
        f"trainer.max_completion_length={workload.completion_tokens}",
        *("trainer.activation_checkpointing=false", "trainer.save_strategy=no", "augment.decline=0"),
        *("check.ignore=[memory,rewards]", "wandb.mode=disabled"),
    ]


def timed(workload: Workload, options: argparse.Namespace) -> list[str]:
    steps, prompts = options.warmup + options.steps, options.prompts or workload.prompts
    return [
        *_task(workload, steps * prompts, False, options),
        *(f"batch.prompts_per_step={prompts}", f"trainer.num_generations={workload.group}"),
        *(f"trainer.max_steps={steps}", "trainer.beta=0.1", "guards.collapse.enabled=false"),
        "batch.draw=epochs",
        *("trainer.temperature=0.8", "trainer.warmup_steps=0", "trainer.lr_scheduler_type=constant"),
        "trainer.learning_rate='${with_lora:${strategy.lora},2.0e-5,1.0e-6}'",
    ]


def _supervise(name: str, model: list[str], models: Path, options: argparse.Namespace) -> str:
    """Returns the override that starts from the result."""
    overrides = _task(WORKLOADS[name], SUPERVISED_STEPS * _SUPERVISED_ROWS, True, options)
    overrides += ["method=sft", f"sft.max_steps={SUPERVISED_STEPS}", f"batch.prompts_per_step={_SUPERVISED_ROWS}"]
    overrides += ["sft.learning_rate=5e-4", "sft.lr_scheduler_type=linear", "sft.warmup_steps=0"]
    overrides += [f"output_dir='{(models / name).resolve()}'"]
    return f"model.id='{launch([*overrides, *model]).path}'"


def launch(overrides: list[str]) -> RunFolder:
    run = compose(*overrides)
    with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()):
        result = run.launch()
    if result.status != "finished":
        raise InputError(f"the run {result.status}: {result.reason}\n{run.folder.read_log()[-2000:]}")
    return run.folder


def _figures(folder: RunFolder, warmup: int) -> dict[str, Any]:
    steps = [{"episodes/turns": 1, **step} for step in folder.read_metrics()[warmup:]]
    names = (*_TIMES.values(), "computed_tokens", "completions/mean_length", "episodes/turns")
    return folder.read_state() | {name: statistics.fmean(step[name] for step in steps) for name in names}


def _print_row(workload: str, path: str, figures: dict[str, Any], stock_seconds: float | None) -> None:
    label = "stock" if path == "false" else f"{path}: {'shared' if figures['share_prompts'] else 'stock'}"
    cells = [
        f"{figures['data']['mean_prompt_tokens']}",
        f"{figures['completions/mean_length']:.0f}",
        f"{figures['episodes/turns']:.1f}",
        *(f"{figures[name]:.2f}" for name in _TIMES.values()),
        f"{figures['computed_tokens']:.0f}",
        *(f"{figures[f'{name}_memory_bytes'] / 2**30:.2f}" for name in ("peak", "estimated")),
        f"{stock_seconds / figures['step_time']:.2f}" if stock_seconds else "",
    ]
    print(f"{workload:<17}{label:<17}", *(f"{cell:>10}" for cell in cells), sep="", flush=True)


if __name__ == "__main__":
    try:
        sys.exit(main())
    except InputError as error:
        sys.exit(f"error: {error}")
