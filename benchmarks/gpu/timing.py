"""A timed part: one real run of a few steps, by stock TRL or by us."""

import importlib.util
import statistics
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from benchmarks.gpu import results, task
from benchmarks.gpu.options import Options
from benchmarks.gpu.parts import TIMED, Timed
from benchmarks.gpu.schedule import LEFT_OUT
from grpo_recipes import InputError, compose
from grpo_recipes.core.hardware import GB
from grpo_recipes.launch.execute import checked_plan, execute
from grpo_recipes.launch.plan import Plan

GROUP, WARM_UP_STEPS = 8, 1
# We give ourselves only 60%. Stock TRL gets more, since it tries again with less if the memory runs out.
_SHARE_OF_MEMORY = 0.9
_MOST_CUT_OFF = 0.2
_TIMES = ("generation_time", "scoring_time", "update_time", "wall_time")


def overrides(timed: Timed, options: Options) -> list[str]:
    """Names every setting that the figures depend on, so that a new default does not change them."""
    steps, prompts = WARM_UP_STEPS + options.steps, options.prompts * options.processes
    return [
        *task.SETTINGS,
        *(f"model.id='{options.model}'", "model.dtype=auto", "model.attention=sdpa", f"strategy={timed.strategy}"),
        *(f"dataset.rows={steps * prompts}", f"batch.prompts_per_step={prompts}", f"trainer.num_generations={GROUP}"),
        *(f"trainer.max_steps={steps}", f"backend.processes={options.processes}", "seed=0", "batch.draw=epochs"),
        f"share_prompts={'auto' if timed.shares else 'false'}",
        # With a reference model, we cannot skip the groups whose rewards are all alike.
        "trainer.beta=0.1",
        # At this rate the model stays as it is, so both sides sample from the same one in every step.
        *("trainer.learning_rate=1e-10", "trainer.warmup_steps=0", "trainer.lr_scheduler_type=constant"),
        # Beside the optimizer's state of a whole model, only small micro-batches fit without it.
        f"trainer.activation_checkpointing={timed.strategy != 'lora'}",
        *("trainer.save_strategy=no", "eval.size=0", "wandb.mode=disabled", "check.ignore=[memory,rewards]"),
        *("guards.collapse.enabled=false", "guards.no_signal.enabled=false", "strategy.saved_dtype=bfloat16"),
        *timed.settings,
    ]


def micro_batch_sizes(completions: int) -> list[int]:
    """From the largest down, each at most half of the one before."""
    sizes = [completions]
    while sizes[-1] > 1:
        sizes.append(next(size for size in range(sizes[-1] // 2, 0, -1) if completions % size == 0))
    return sizes


def plans(timed: Timed, options: Options, scratch: Path) -> Iterator[Plan]:
    """Ours sizes its own micro-batches. Stock TRL gets the largest that the estimate allows, and then smaller ones."""
    settings, known = overrides(timed, options), dict[str, Any]()
    if timed.shares:
        yield checked_plan(compose(*settings, f"output_dir='{scratch / 'run'}'"))
        return
    for size in micro_batch_sizes(options.prompts * GROUP):
        run = compose(*settings, f"batch.per_device={size}", f"output_dir='{scratch / str(size)}'")
        plan = checked_plan(run, known=known)
        if size == 1 or plan.estimate.needed <= _SHARE_OF_MEMORY * (plan.hardware.memory_gb or 0) * GB:
            yield plan


def first_that_fits(candidates: Iterator[Plan]) -> Plan:
    for plan in candidates:
        result = execute(plan)
        if result.status == "finished":
            return plan
        if "out of memory" not in f"{result.reason} {plan.run.folder.read_log()}".lower():
            raise InputError(f"the run {result.status}: {result.reason}")
    raise InputError("the run does not fit in the GPU's memory. Lower --layers or --prompts.")


def figures(timed: Timed, state: Any, metrics: Sequence[Any]) -> results.Record:
    """Refuses a run that was not what its name says. The trainer waits for the GPU before it reads each time."""
    steps = metrics[WARM_UP_STEPS:]
    if state["share_prompts"] != timed.shares:
        raise InputError(f"the run had share_prompts={state['share_prompts']}, so it measured the other side.")
    if timed.strategy != "lora" and state["distributed"] != timed.strategy:
        raise InputError(f"the run used {state['distributed']}, and not {timed.strategy}.")
    cut_off = statistics.fmean(step["completions/clipped_ratio"] for step in steps)
    if cut_off > _MOST_CUT_OFF:
        raise InputError(f"{cut_off:.0%} of the replies did not end, so the run was not like a real one.")
    return {
        **{name: statistics.median(step[name] for step in steps) for name in _TIMES},
        "wall_times": [step["wall_time"] for step in steps],
        "prompt_tokens": state["data"]["mean_prompt_tokens"],
        "reply_tokens": statistics.fmean(step["completions/mean_length"] for step in steps),
        "correct": statistics.fmean(step["full_match_rate"] for step in steps),
        **{name: state[name] for name in ("peak_memory_bytes", "estimated_memory_bytes", "dtype", "versions")},
        "metrics": metrics,
    }


def main(name: str, options: Options, scratch: Path) -> None:
    timed = TIMED[name]
    if "rollout=vllm" in timed.settings and (options.on_cpu or not importlib.util.find_spec("vllm")):
        print("it needs a GPU and vLLM, which is too large for the bundle.")
        sys.exit(LEFT_OUT)
    if not options.model.exists():
        raise InputError("it needs the part `model`, which has not passed.")
    plan = first_that_fits(plans(timed, options, scratch))
    state = plan.run.folder.read_state()
    measured = figures(timed, state, plan.run.folder.read_metrics())
    setup = (
        f"{options.processes} × {state['device']}, torch {measured['versions']['torch']}, {options.layers} layers, "
        f"{options.prompts * options.processes} prompts of {measured['prompt_tokens']} tokens × {GROUP} completions"
    )
    micro_batch = f"{plan.work.limit(plan.run).tokens} tokens" if timed.shares else f"{plan.run.batch.per_device} rows"
    record = {"kind": "timing", "part": name, "setup": setup, "strategy": timed.strategy, "shares": timed.shares}
    results.append(Path(options.out), record | {"micro_batch": micro_batch} | measured)


if __name__ == "__main__":
    try:
        main(sys.argv[1], Options.from_json(sys.argv[2]), Path(sys.argv[3]))
    except InputError as error:
        sys.exit(f"error: {error}")
