"""The plan before a run, in words."""

import math
from collections import Counter
from collections.abc import Mapping

from grpo_recipes.core.example import Collection
from grpo_recipes.core.hardware import GB, Hardware
from grpo_recipes.data.augment import derived_kind
from grpo_recipes.data.families import families
from grpo_recipes.engine.choice import engine_of
from grpo_recipes.evaluation.statistics import detectable_gain
from grpo_recipes.evaluation.wording import overlap
from grpo_recipes.launch.estimate.duration import Duration
from grpo_recipes.launch.plan import Plan
from grpo_recipes.launch.resume import Start
from grpo_recipes.launch.tracking import describe_tracking
from grpo_recipes.run.reward_terms import measures_reward
from grpo_recipes.run.run import Run
from grpo_recipes.sandbox.runner import working_kind
from grpo_recipes.system.text import dollars, timespan, visible
from grpo_recipes.tools.dialogue import first_observation
from grpo_recipes.tools.toolbox import Toolbox


def describe_plan(plan: Plan, start: Start, in_full: bool = False) -> str:
    run, rows = plan.run, {name: len(split) for name, split in plan.data.splits.items()}
    hardware = plan.hardware
    lines = {
        "Model": f"{run.model.id}, thinking {'on' if run.model.thinking else 'off'}"
        + ("" if run.model.quantization == "none" else f", in {run.model.quantization}"),
        "Baseline": plan.baseline and (plan.baseline.adapter or plan.baseline.base),
        "Data": ", ".join(f"{rows[name]} {name}" for name in ("train", "validation", "test") if rows[name]) + " rows",
        "Derived": _derived(plan),
        "Gold": plan.gold and plan.gold.describe(),
        "Test": rows["test"] and _what_the_test_shows(plan),
        "Overlap": overlap(plan.data.overlap, rows["test"]),
        "Dropped": _dropped(plan.data.dropped),
        "Notes": "\n".join(plan.data.dropped.notes),
        "Prompts": f"{_percentiles(plan.data.prompt_tokens)}; the limit is {run.prompt.max_tokens}",
        "Answers": plan.gold_tokens and f"{_percentiles(plan.gold_tokens)}; the limit is {run.max_completion_tokens}",
        "Reward": " + ".join(f"{term.weight:g} × {name}" for name, term in run.reward.terms.items()),
        "Tools": run.tools.use and _tools(run),
        "Sandbox": run.runs_code and f"{working_kind(run.sandbox.kind)} on this machine",
        "Rollout": plan.batch and engine_of(run).label,
        "Hardware": f"{hardware.world_size} × {hardware.gpu or 'CPU process'}"
        + (f", on {hardware.nodes} nodes" if hardware.nodes > 1 else ""),
        "Stages": plan.batch and len(run.method.stages) > 1 and ", ".join(run.method.stages),
        **_training(plan),
        "Memory": _against(plan.estimate.needed, hardware.memory_gb)
        + " for each process"
        + (_parts(plan) if in_full else ""),
        "Disk": plan.estimate.disk and _against(plan.estimate.disk, hardware.disk_gb),
        **({} if start.finished else _time_and_cost(plan, start)),
        "Sharing": f"{'on' if plan.sharing.enabled else 'off'}: {plan.sharing.reason}",
        "Better": "\n".join(plan.better),
        "W&B": describe_tracking(run),
        "Folder": f"{run.folder.path}{_start(plan, start)}",
    }
    shown = labelled(lines)
    shown += [f"Warning: {warning}" for warning in plan.warnings]
    if in_full:
        row = next(row for split in reversed(plan.data.splits.values()) for row in split)
        if observation := first_observation(Toolbox(run.tools), run, row.example):
            shown = [
                "Its first observation, which continues the last message:",
                quoted(observation),
                "",
                *shown,
            ]
        shown = [f"The prompt of the example {row.example.id}:", quoted(row.prompt), "", *shown]
    return "\n".join(shown) + "\n"


def labelled(lines: Mapping[str, object]) -> list[str]:
    return [f"{label:<9} {text}".replace("\n", "\n" + " " * 10) for label, text in lines.items() if text]


def describe_duration(duration: Duration) -> str:
    checkpoints = duration.checkpoints + duration.sft_checkpoints
    saved = "1 checkpoint" if checkpoints == 1 else f"{checkpoints} checkpoints"
    parts = [
        duration.sft_steps and f"{duration.sft_steps} SFT steps of {timespan(duration.sft_step)}",
        duration.steps and f"{duration.steps} steps of {timespan(duration.step)}",
        duration.evaluations and f"{timespan(duration.evaluations)} to evaluate",
        checkpoints and f"{timespan(duration.saving)} to save {saved}",
        f"{timespan(duration.start)} to start",
    ]
    return f"about {timespan(duration.total)}: {', '.join(map(str, filter(None, parts)))}"


def describe_cost(seconds: float, hardware: Hardware) -> str | None:
    hourly, limit = hardware.dollars_per_hour, hardware.max_hours
    if not hardware.price or hourly is None:
        return "unknown; set backend.price_per_hour to see it" if limit else None
    cost = f"about {dollars(hourly * seconds / 3600)}"
    if limit:
        cost += f"; at most {dollars(hourly * limit)} for one job, which ends after {timespan(limit * 3600)}"
    rate = f"{f'{hardware.nodes} × ' * (hardware.nodes > 1)}${hardware.price.dollars_per_hour:.2f} an hour"
    return f"{cost}\nassuming {rate}: {hardware.price.source}"


def quoted(text: str) -> str:
    return "\n".join(f"  {line}" for line in visible(text).split("\n"))


def _tools(run: Run) -> str:
    listed = [f"{each.key}: {line}" for each in Toolbox(run.tools).providers for line in each.describe()]
    return "\n".join([f"{', '.join(run.tools.use)}; up to {run.tools.max_turns} turns", *listed])


def _what_the_test_shows(plan: Plan) -> str:
    units = families([row.example for row in plan.data.splits["test"]])
    gain = detectable_gain(units)
    shown = f"a gain of about {100 * gain:.0f} points or more" if gain < 1 else "no gain reliably"
    if measures_reward(plan.run.reward, [row.example for row in plan.data.splits["test"]]):
        return f"{len(set(units))} independent requests; nothing says what is correct, so their mean reward decides"
    return f"{len(set(units))} independent requests, which can show {shown}"


def _derived(plan: Plan) -> str | None:
    counts = Counter(filter(None, (derived_kind(row.example) for row in plan.data.splits["train"])))
    kinds = ", ".join(f"{count} by augment.{kind}" for kind, count in counts.items())
    return f"{counts.total()} of the training rows: {kinds}" if counts else None


def _percentiles(lengths: list[int]) -> str:
    p50, p90, p99 = (lengths[math.ceil(share * len(lengths)) - 1] for share in (0.5, 0.9, 0.99))
    return f"p50 {p50}, p90 {p90}, p99 {p99}, max {lengths[-1]} tokens"


def _against(needed: float, available_gb: float | None) -> str:
    return f"about {needed / GB:.1f} GB" + (f" of {available_gb:.0f} GB" if available_gb else " (not checked)")


def _time_and_cost(plan: Plan, start: Start) -> dict[str, str | None]:
    run, sft_steps = plan.run, max(plan.duration.sft_steps - start.sft_step, 0)
    duration = plan.duration.for_steps(plan.steps - start.step, sft_steps)
    left_out = [f"the stage {name}" for name in run.method.stages if name not in ("sft", "grpo") and plan.batch]
    left_out.append("tools and rewards" if run.tools.use else "rewards")
    assumptions = f"assuming {duration.assumption},\ncompletions of full length, and no time for {', '.join(left_out)}"
    return {
        "Time": f"{describe_duration(duration)}\n{assumptions}",
        "Cost": describe_cost(duration.total, plan.hardware),
    }


def _parts(plan: Plan) -> str:
    phases = {
        "always": plan.estimate.always,
        "generating": plan.estimate.generating,
        "updating": plan.estimate.updating,
    }
    return "".join(
        f"\n{phase}: {', '.join(f'{name} {size / GB:.1f}' for name, size in parts.items() if size)}"
        for phase, parts in phases.items()
    )


def _training(plan: Plan) -> dict[str, str]:
    if not plan.batch:
        return {}
    run, lora = plan.run, plan.run.strategy.lora
    weights = "all weights"
    if lora:
        weights = "the earlier adapter, continued" if plan.model.adapter else f"LoRA r {lora.r}, alpha {lora.alpha}"
    lines = {"Strategy": f"{weights}" + (f", ZeRO-{run.zero_stage}" if run.zero_stage else "")}
    if run.trainer.get("activation_checkpointing", True):
        lines["Strategy"] += ", activation checkpointing"
    if (sft := plan.work.sft) and plan.gold:
        lines["SFT"] = (
            f"{sft.steps} steps of {sft.rows} rows, {sft.steps / (plan.gold.usable // sft.rows):.2g} epochs; "
            f"learning rate {run.sft.get('learning_rate', 2e-5):g}"
        )
    if not plan.steps:
        return lines
    prompts = run.batch.prompts
    seen = math.ceil(plan.steps / run.trainer.get("num_iterations", 1)) * prompts
    epochs = plan.steps / run.trainer.get("num_iterations", 1) / (len(plan.data.splits["train"]) // prompts)
    rates = f"; learning rate {run.trainer.get('learning_rate', 1e-6):g}, beta {run.trainer.get('beta', 0):g}"
    if warmup := run.trainer.get("warmup_steps"):
        rates += f", warm-up {warmup:g}"
    steps = f"{plan.steps} of {prompts} prompts × {run.group_size} completions "
    steps += f"of up to {run.max_completion_tokens} tokens: {seen} prompts, {epochs:.2g} epochs"
    if rounds := run.batch.refill_rounds:
        steps += f"\nup to {1 + rounds} times as many prompts are sampled, in place of groups without signal"
    lines |= {"GRPO": steps + rates} if sft else {"Strategy": lines["Strategy"] + rates, "Steps": steps}
    return lines | {
        "Batch": f"{plan.batch.world_size} × {plan.batch.per_device} per device × "
        f"{plan.batch.accumulation} accumulation steps",
    }


def _dropped(collection: Collection) -> str:
    counts = [f"{count} {reason}" for reason, count in collection.dropped_by_reason().most_common()]
    details = [row.detail for row in collection.dropped if row.detail][:3]
    return "\n".join([*counts, *details])


def _start(plan: Plan, start: Start) -> str:
    if start.finished:
        return f" (finished already; raise {'trainer' if plan.steps else 'sft'}.max_steps to extend it)"
    step = f"step {start.step}" if start.step else start.sft_step and f"SFT step {start.sft_step}"
    return f" ({'extends' if start.extends else 'resumes'} from {step})" if step else ""
