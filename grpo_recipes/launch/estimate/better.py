"""Names choices that are clearly better than the run's own: ZeRO-2, a cheaper machine or a supervised start."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from grpo_recipes.backends.base import backend_of
from grpo_recipes.config.compose import deepspeed_of
from grpo_recipes.launch.estimate.duration import estimate_duration
from grpo_recipes.launch.estimate.memory import fits_well, with_larger_micro_batches
from grpo_recipes.launch.estimate.workload import Workload
from grpo_recipes.run.changes import with_settings
from grpo_recipes.run.run import Run
from grpo_recipes.system.text import dollars, timespan

# The estimates are rough, so only a large difference counts.
_CLEARLY_CHEAPER = 0.6
_LEAST_SAVING_IN_DOLLARS = 1
_MOST_ROWS = 0.9


@dataclass(frozen=True)
class _Offer:
    overrides: str
    seconds: float
    dollars: float


def better_choices(run: Run, work: Workload, gold_share: float) -> Iterator[str]:
    """`gold_share` of the training rows have a gold answer, in a method that does not learn from them."""
    if gold_share >= _MOST_ROWS:
        yield (
            "method=sft_grpo: the rows have gold answers, and learning them first takes a small part of the time "
            "that GRPO needs to find them."
        )
    yield from filter(None, [_unsharded_strategy(run, work), _cheaper_machine(run, work)])


def _unsharded_strategy(run: Run, work: Workload) -> str | None:
    if not (run.shards_weights and work.hardware.gpu):
        return None
    name = "lora" if run.strategy.lora else "zero2"
    unsharded = with_settings(run, {"strategy.deepspeed": deepspeed_of(name)})
    offer = _offer(unsharded, work, f"strategy={name}")
    if offer is None or offer.seconds > _seconds(run, work):
        return None
    return (
        f"{offer.overrides}: the weights fit on each {work.hardware.gpu}, and ZeRO-3 gathers them again for every "
        "pass. The run would learn the same."
    )


def _cheaper_machine(run: Run, work: Workload) -> str | None:
    hourly = work.hardware.dollars_per_hour
    # A price of the person's own does not compare with list prices.
    if not (hourly and work.hardware.gpu) or run.backend.price_per_hour is not None:
        return None
    offers = [
        _offer(run, replace(work, hardware=hardware), override)
        for override, hardware in backend_of(run).other_machines(run)
        if hardware.price and hardware.has_bfloat16 and run.batch.prompts * run.group_size % hardware.world_size == 0
    ]
    best = min(filter(None, offers), key=lambda offer: offer.dollars, default=None)
    cost = hourly * _seconds(run, work) / 3600
    if not best or best.dollars > min(_CLEARLY_CHEAPER * cost, cost - _LEAST_SAVING_IN_DOLLARS):
        return None
    same_work = f"batch.prompts_per_step={run.batch.prompts}"
    if work.sampled_steps:
        same_work += f" trainer.max_steps={work.sampled_steps}"
    return (
        f"{best.overrides} {same_work}: the same steps for about {dollars(best.dollars)} in place of {dollars(cost)}, "
        f"in about {timespan(best.seconds)}."
    )


def _offer(run: Run, work: Workload, overrides: str) -> _Offer | None:
    """None where the run would not fit well in the memory, or in the time of one job."""
    work = replace(work, micro_batch_tokens=None)
    if not fits_well(run, work):
        run = with_settings(run, {"trainer.activation_checkpointing": True})
        overrides += " trainer.activation_checkpointing=true"
    if not fits_well(run, work):
        return None
    seconds, hardware = _seconds(run, with_larger_micro_batches(run, work)), work.hardware
    if hardware.max_hours and seconds > 3600 * hardware.max_hours:
        return None
    return _Offer(overrides, seconds, (hardware.dollars_per_hour or 0) * seconds / 3600)


def _seconds(run: Run, work: Workload) -> float:
    return estimate_duration(run, work, backend_of(run).runs_here, has_baseline=True).total
