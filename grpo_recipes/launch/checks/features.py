"""What stages and low-bit weights need."""

from collections.abc import Iterator

from grpo_recipes.backends.base import backend_of
from grpo_recipes.core.finding import Finding, warning
from grpo_recipes.run.run import Run
from grpo_recipes.training.stage import build_stages


def check_stages(run: Run) -> Iterator[Finding]:
    for name, stage in build_stages(run).items():
        yield from map(Finding, stage.problems(run, name))


def check_low_bits(run: Run, trains: bool) -> Iterator[Finding]:
    strategy, quantized = run.strategy, run.model.quantization != "none"
    if quantized or (trains and run.needs_bitsandbytes):
        yield from backend_of(run).check_package("bitsandbytes", "A low-bit model or optimizer", extra="lowbit")
    if not trains:
        return
    if quantized and (strategy.deepspeed or not strategy.lora):
        yield Finding(
            f"model.quantization={run.model.quantization}: such weights can be neither trained nor sharded. "
            "Use strategy=qlora."
        )
    if run.has_8bit_optimizer and strategy.deepspeed:
        yield Finding(
            f"trainer.optim={run.trainer['optim']} does not go with ZeRO, which shards its own. Leave it out."
        )
    if run.has_8bit_reference and run.trainer.get("sync_ref_model"):
        yield Finding("trainer.sync_ref_model cannot update an 8-bit model. Set strategy.reference_8bit=false.")
    if strategy.reference_8bit and not run.has_8bit_reference:
        yield warning("strategy.reference_8bit has an effect only with strategy=full and trainer.beta above 0.")
