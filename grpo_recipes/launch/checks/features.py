"""What stages, live tools and low-bit weights need."""

from collections.abc import Iterator

from grpo_recipes.backends.base import backend_of
from grpo_recipes.core.errors import InputError, first_line
from grpo_recipes.core.finding import Finding, warning
from grpo_recipes.run.run import Run
from grpo_recipes.tools.definitions import environments, tool_definitions
from grpo_recipes.training.stage import build_stages


def check_stages(run: Run) -> Iterator[Finding]:
    for name, stage in build_stages(run).items():
        yield from map(Finding, stage.problems(run, name))


def check_tools(run: Run) -> Iterator[Finding]:
    for key, tool in environments(tool_definitions(run.tools)).items():
        try:
            tool.try_out()
        except InputError as error:
            yield from map(Finding, error.problems)
        except Exception as error:
            yield Finding(f"tools.use.{key} cannot be built: {type(error).__name__}: {first_line(error)}.")
    if run.runs_code and run.sandbox.kind == "unconfined":
        yield warning("sandbox.kind=unconfined: the model's code can reach the files and the network of this user.")
    if run.tools.use and run.tools.max_turns < 2:
        yield Finding("tools.max_turns=1 leaves no turn after a call, so no tool would run. Set it to 2 or more.")


def check_low_bits(run: Run, trains: bool) -> Iterator[Finding]:
    strategy, quantized = run.strategy, run.model.quantization != "none"
    if run.needs_bitsandbytes if trains else quantized:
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
