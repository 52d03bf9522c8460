"""What live tools, low-bit weights and vLLM each need."""

from collections.abc import Iterator

from grpo_recipes.backends.remote.launcher import Remote
from grpo_recipes.core.errors import InputError, first_line, missing_extra
from grpo_recipes.core.finding import Finding, warning
from grpo_recipes.core.hardware import Hardware
from grpo_recipes.run.run import Run
from grpo_recipes.tools.definitions import environments, tool_definitions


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
    if (run.needs_bitsandbytes if trains else quantized) and not isinstance(run.build_launcher(), Remote):
        yield from map(Finding, missing_extra("bitsandbytes", "lowbit", "A low-bit model or optimizer"))
    if not trains:
        return
    if quantized and (strategy.deepspeed or not strategy.lora):
        yield Finding(
            f"model.quantization={run.model.quantization}: such weights can be neither trained nor sharded. "
            "Use strategy=qlora."
        )
    if run.has_8bit_optimizer and strategy.deepspeed:
        yield Finding(
            f"trainer.optim={run.trainer['optim']} does not go with ZeRO-3, which shards its own. Leave it out."
        )
    if run.has_8bit_reference and run.trainer.get("sync_ref_model"):
        yield Finding("trainer.sync_ref_model cannot update an 8-bit model. Set strategy.reference_8bit=false.")
    if strategy.reference_8bit and not run.has_8bit_reference:
        yield warning("strategy.reference_8bit has an effect only with strategy=full and trainer.beta above 0.")


def check_vllm(run: Run, hardware: Hardware) -> Iterator[Finding]:
    if not run.vllm_mode:
        return
    if not hardware.gpu:
        yield Finding("trainer.use_vllm needs a GPU, and this run has none. Use rollout=transformers.")
        return
    if not isinstance(run.build_launcher(), Remote):
        yield from map(Finding, missing_extra("vllm", "vllm", "trainer.use_vllm"))
    elif (
        run.vllm_mode == "server"
        and any(own in (run.trainer.get("vllm_server_base_url") or "localhost") for own in ("127.0.0.1", "localhost"))
        and not run.trainer.get("vllm_server_host")
    ):
        yield Finding(
            "rollout=vllm_server: a job starts no server. Set trainer.vllm_server_base_url to one that it reaches."
        )
    if run.model.quantization != "none":
        yield Finding(
            "vLLM gets merged weights after each step, and merging into low-bit weights loses the update. "
            "Use strategy=lora or rollout=transformers."
        )
    split = run.trainer.get("vllm_tensor_parallel_size", 1)
    if run.vllm_mode == "colocate" and (split < 1 or hardware.world_size % split):
        yield Finding(f"trainer.vllm_tensor_parallel_size={split} must divide the {hardware.world_size} processes.")
