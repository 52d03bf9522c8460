"""The plan before a run, in words."""

import math
from collections import Counter
from collections.abc import Mapping

from grpo_recipes.core.example import Collection
from grpo_recipes.core.hardware import GB, Hardware
from grpo_recipes.data.augment import derived_kind
from grpo_recipes.data.demonstrations import may_be_shown
from grpo_recipes.data.families import families
from grpo_recipes.data.personal import describe_counts, in_examples
from grpo_recipes.engine.choice import engine_of
from grpo_recipes.evaluation.statistics import detectable_gain
from grpo_recipes.evaluation.wording import counted_examples, overlap
from grpo_recipes.launch.estimate.duration import Duration
from grpo_recipes.launch.estimate.workload import SampledWork, SupervisedWork
from grpo_recipes.launch.plan import Plan
from grpo_recipes.launch.resume import Start
from grpo_recipes.launch.tracking import describe_tracking
from grpo_recipes.run.reward_terms import measures_reward
from grpo_recipes.run.run import Run
from grpo_recipes.sandbox.runner import working_kind
from grpo_recipes.store.folder import RunFolder
from grpo_recipes.system.text import dollars, timespan, visible
from grpo_recipes.tools.dialogue import first_observation
from grpo_recipes.tools.toolbox import Toolbox


def describe_plan(plan: Plan, start: Start, in_full: bool = False) -> str:
    run = plan.run
    lines = {
        "Model": _model(run),
        "Baseline": (plan.baseline.adapter or plan.baseline.base) if plan.baseline else None,
        "Teacher": _teacher(plan),
        **_data(plan),
        "Reward": " + ".join(f"{term.weight:g} × {name}" for name, term in run.reward.terms.items()),
        "Tools": _tools(run) if run.tools.use else None,
        "Sandbox": f"{working_kind(run.sandbox.kind)} on this machine" if run.runs_code else None,
        "Rollout": engine_of(run).label if plan.batch else None,
        "Hardware": _hardware(plan.hardware),
        **_training(plan),
        "Memory": _memory(plan, in_full),
        "Disk": _against(plan.estimate.disk, plan.hardware.disk_gb) if plan.estimate.disk else None,
        **_time_and_cost(plan, start),
        "Sharing": f"{'on' if plan.sharing.enabled else 'off'}: {plan.sharing.reason}",
        "Better": "\n".join(plan.better),
        "W&B": describe_tracking(run),
        "Folder": f"{run.folder.path}{_start(plan, start)}",
    }
    shown = _example(plan) if in_full else []
    shown += labelled(lines)
    shown += [f"Warning: {warning}" for warning in plan.warnings]
    return "\n".join(shown) + "\n"


def labelled(lines: Mapping[str, object]) -> list[str]:
    return [f"{label:<9} {text}".replace("\n", "\n" + " " * 10) for label, text in lines.items() if text]


def describe_duration(duration: Duration, folder: RunFolder) -> str:
    parts = [
        f"{stage.steps} {folder.step_log(name).step_name}s of {timespan(stage.step)}"
        for name, stage in duration.stages.items()
        if stage.steps
    ]
    if duration.evaluations:
        parts.append(f"{timespan(duration.evaluations)} to evaluate")
    if duration.checkpoints:
        saved = "1 checkpoint" if duration.checkpoints == 1 else f"{duration.checkpoints} checkpoints"
        parts.append(f"{timespan(duration.saving)} to save {saved}")
    parts.append(f"{timespan(duration.start)} to start")
    return f"about {timespan(duration.total)}: {', '.join(parts)}"


def describe_cost(seconds: float, hardware: Hardware) -> str | None:
    hourly, limit = hardware.dollars_per_hour, hardware.max_hours
    if not hardware.price or hourly is None:
        return "unknown; set backend.price_per_hour to see it" if limit else None
    cost = f"about {dollars(hourly * seconds / 3600)}"
    if limit:
        cost += f"; at most {dollars(hourly * limit)} for one job, which ends after {timespan(limit * 3600)}"
    rate = f"${hardware.price.dollars_per_hour:.2f} an hour"
    if hardware.nodes > 1:
        rate = f"{hardware.nodes} × {rate}"
    return f"{cost}\nassuming {rate}: {hardware.price.source}"


def quoted(text: str) -> str:
    return "\n".join(f"  {line}" for line in visible(text).split("\n"))


def _example(plan: Plan) -> list[str]:
    row = next(row for name in ("train", "validation", "test") for row in plan.data.splits[name])
    lines = [f"The prompt of the example {row.example.id}:", quoted(row.prompt), ""]
    observation = first_observation(Toolbox(plan.run.tools), plan.run, row.example)
    if observation:
        lines += ["Its first observation, which continues the last message:", quoted(observation), ""]
    return lines


def _model(run: Run) -> str:
    text = f"{run.model.id}, thinking {'on' if run.model.thinking else 'off'}"
    return text if run.model.quantization == "none" else f"{text}, in {run.model.quantization}"


def _teacher(plan: Plan) -> str | None:
    if not plan.teacher:
        return None
    run = plan.run
    weight = run.method.reward_weight
    if not run.reward.terms:
        return f"{run.teacher.model}; without a reward, no rows are held out and there is no verdict"
    if not weight:
        return f"{run.teacher.model}; the reward only measures, and is not learned from"
    return f"{run.teacher.model}, plus {weight} × the reward's advantage"


def _data(plan: Plan) -> dict[str, str | None]:
    run, data = plan.run, plan.data
    rows = {name: len(data.splits[name]) for name in ("train", "validation", "test")}
    return {
        "Data": ", ".join(f"{count} {name}" for name, count in rows.items() if count) + " rows",
        "Derived": _derived(plan),
        "Gold": plan.gold.describe() if plan.gold else _checked_only(plan),
        "Test": _what_the_test_shows(plan) if rows["test"] else None,
        "Prompted": _prompted(plan),
        "Earlier": _earlier(plan),
        "Gate": _gate(run),
        "Overlap": overlap(data.overlap, rows["test"]),
        "Dropped": _dropped(data.dropped),
        "Personal": _personal(plan),
        "Notes": "\n".join(data.dropped.notes),
        "Prompts": _lengths(data.prompt_tokens, run.prompt.max_tokens),
        "Answers": _lengths(plan.gold_tokens, run.max_completion_tokens) if plan.gold_tokens else None,
    }


def _prompted(plan: Plan) -> str | None:
    if plan.prompted:
        examples = counted_examples(len(plan.prompted.examples))
        return f"the model before training is also tested after {examples}, of {plan.prompted.tokens} tokens"
    if plan.batch and plan.data.splits["test"] and plan.run.eval.prompted_examples != 0:
        return "not tested: no training row has a gold answer that may be shown and that fits into the prompt"
    return None


def _personal(plan: Plan) -> str | None:
    counts = None if plan.run.dataset.pseudonymize else describe_counts(in_examples(plan.data.examples))
    return counts and f"{counts}, which a model can repeat; dataset.pseudonymize=true replaces them"


def _checked_only(plan: Plan) -> str | None:
    rows = [row.example for row in plan.data.splits["train"]]
    marked = sum(row.checked_only for row in rows)
    if not marked:
        return None
    shown = sum(may_be_shown(row, plan.run) for row in rows)
    return f"{shown} of {len(rows)} training rows have a demonstration; {marked} are checked only"


def _hardware(hardware: Hardware) -> str:
    devices = f"{hardware.world_size} × {hardware.gpu or 'CPU process'}"
    return f"{devices}, on {hardware.nodes} nodes" if hardware.nodes > 1 else devices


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


def _earlier(plan: Plan) -> str | None:
    rows = len(plan.data.splits.get("earlier", ()))
    use = "are tested again" if plan.data.splits["test"] else "are kept for a later run"
    return f"{rows} test rows of earlier runs {use}, and are not trained on" if rows else None


def _gate(run: Run) -> str | None:
    conditions = []
    if run.eval.min_accuracy is not None:
        conditions.append(f"the accuracy is below {100 * run.eval.min_accuracy:g}%")
    if run.eval.no_worse:
        conditions.append("the model is worse")
    return f"exit status 4 if {' or '.join(conditions)}" if conditions else None


def _derived(plan: Plan) -> str | None:
    counts = Counter(filter(None, (derived_kind(row.example) for row in plan.data.splits["train"])))
    kinds = ", ".join(f"{count} by augment.{kind}" for kind, count in counts.items())
    return f"{counts.total()} of the training rows: {kinds}" if counts else None


def _lengths(lengths: list[int], limit: int) -> str:
    p50, p90, p99 = (lengths[math.ceil(share * len(lengths)) - 1] for share in (0.5, 0.9, 0.99))
    return f"p50 {p50}, p90 {p90}, p99 {p99}, max {lengths[-1]} tokens; the limit is {limit}"


def _against(needed: float, available_gb: float | None) -> str:
    return f"about {needed / GB:.1f} GB" + (f" of {available_gb:.0f} GB" if available_gb else " (not checked)")


def _time_and_cost(plan: Plan, start: Start) -> dict[str, str | None]:
    if start.finished:
        return {}
    run = plan.run
    duration = plan.duration.after(start.steps)
    left_out = []
    if plan.batch:
        left_out = [f"the stage {name}" for name in run.method.stages if name not in duration.stages]
    left_out.append("tools and rewards" if run.tools.use else "rewards")
    assumptions = f"assuming {duration.assumption},\ncompletions of full length, and no time for {', '.join(left_out)}"
    return {
        "Time": f"{describe_duration(duration, run.folder)}\n{assumptions}",
        "Cost": describe_cost(duration.total, plan.hardware),
    }


def _memory(plan: Plan, in_full: bool) -> str:
    needs = plan.estimate
    lines = [f"{_against(needs.needed, plan.hardware.memory_gb)} for each process"]
    if in_full:
        for phase, parts in {
            "always": needs.always,
            "generating": needs.generating,
            "updating": needs.updating,
        }.items():
            lines.append(f"{phase}: {', '.join(f'{name} {size / GB:.1f}' for name, size in parts.items() if size)}")
    return "\n".join(lines)


def _training(plan: Plan) -> dict[str, str]:
    run, batch = plan.run, plan.batch
    if not batch:
        return {}
    lines = {
        "Stages": ", ".join(run.method.label(name) or name for name in run.method.stages)
        if len(run.method.stages) > 1
        else "",
        "Strategy": _strategy(plan),
    }
    for name, stage in plan.work.stages.items():
        if isinstance(stage, SupervisedWork):
            lines[name.upper()] = _supervised_steps(plan, stage)
            continue
        if len(plan.work.stages) > 1:
            title = run.method.stages[name].target.rpartition(".")[2] if run.method.label(name) else name.upper()
            lines[title] = f"{_sampled_steps(plan, stage)}; {_rates(run)}"
        else:
            lines["Strategy"] += f"; {_rates(run)}"
            lines["Steps"] = _sampled_steps(plan, stage)
        lines["Batch"] = f"{batch.world_size} × {batch.per_device} per device × {batch.accumulation} accumulation steps"
    return lines


def _strategy(plan: Plan) -> str:
    run, lora = plan.run, plan.run.strategy.lora
    if not lora:
        parts = ["all weights"]
    elif plan.model.adapter:
        parts = ["the earlier adapter, continued"]
    else:
        parts = [f"LoRA r {lora.r}, alpha {lora.alpha}"]
    if run.zero_stage:
        parts.append(f"ZeRO-{run.zero_stage}")
    if run.trainer.get("activation_checkpointing", True):
        parts.append("activation checkpointing")
    return ", ".join(parts)


def _supervised_steps(plan: Plan, stage: SupervisedWork) -> str:
    assert plan.gold
    epochs = stage.steps / (plan.gold.usable // stage.rows or plan.gold.usable / stage.rows)
    rate = stage.trainer_fields(plan.run).get("learning_rate", 2e-5)
    return f"{stage.steps} steps of {stage.rows} rows, {epochs:.2g} epochs; learning rate {rate:g}"


def _sampled_steps(plan: Plan, stage: SampledWork) -> str:
    run, prompts = plan.run, plan.run.batch.prompts
    draws = stage.steps / run.trainer.get("num_iterations", 1)
    epochs = draws / (len(plan.data.splits["train"]) // prompts)
    text = (
        f"{stage.steps} of {prompts} prompts × {run.group_size} completions "
        f"of up to {run.max_completion_tokens} tokens: {math.ceil(draws) * prompts} prompts, {epochs:.2g} epochs"
    )
    rounds = run.batch.refill_rounds
    if rounds:
        text += f"\nup to {1 + rounds} times as many prompts are sampled, in place of groups without signal"
    return text


def _rates(run: Run) -> str:
    rates = f"learning rate {run.trainer.get('learning_rate', 1e-6):g}, beta {run.trainer.get('beta', 0):g}"
    warmup = run.trainer.get("warmup_steps")
    return f"{rates}, warm-up {warmup:g}" if warmup else rates


def _dropped(collection: Collection) -> str:
    counts = [f"{count} {reason}" for reason, count in collection.dropped_by_reason().most_common()]
    details = [row.detail for row in collection.dropped if row.detail][:3]
    return "\n".join([*counts, *details])


def _start(plan: Plan, start: Start) -> str:
    last_first = [plan.run.folder.step_log(name) for name in reversed(list(plan.work.stages))]
    if start.finished:
        hint = f"; raise {last_first[0].section}.max_steps to extend it" if last_first else ""
        return f" (finished already{hint})"
    for log in last_first:
        if start.steps.get(log.stage):
            return f" ({'extends' if start.extends else 'resumes'} from {log.step_name} {start.steps[log.stage]})"
    return ""
