"""Settings that are each valid, and that cannot work together, on this hardware or with this model."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

from grpo_recipes.backends.base import backend_of
from grpo_recipes.core.finding import Finding, warning
from grpo_recipes.core.hardware import Hardware
from grpo_recipes.engine.triton import settings_that_need_triton
from grpo_recipes.run.run import Run
from grpo_recipes.system.triton import triton_can_compile

if TYPE_CHECKING:
    from transformers import PreTrainedConfig

# Published tool-calling runs use ten times these, or more.
_LEAST_LORA_RATE, _LEAST_FULL_RATE = 2e-6, 1e-7
# Each is also the name of its module.
_REPORTERS = ("tensorboard", "mlflow", "comet_ml", "trackio")


def check_combinations(run: Run) -> Iterator[Finding]:
    trainer, lora = run.trainer, run.strategy.lora
    if run.eval.baseline:
        yield Finding("eval.baseline is for the verb `eval`. Training compares with the model that it starts from.")
    yield from _check_evaluation(run)
    if run.strategy.deepspeed is not None:
        zero = run.strategy.deepspeed.get("zero_optimization") or {}
        if run.zero_stage != 2 and not (run.shards_weights and zero.get("stage3_gather_16bit_weights_on_model_save")):
            yield Finding(
                "strategy.deepspeed.zero_optimization needs stage=2, or stage=3 and "
                "stage3_gather_16bit_weights_on_model_save=true. Without the gather, the saved model would not load."
            )
        if run.shards_weights and trainer.get("ds3_gather_for_generation") is False:
            yield warning(
                "trainer.ds3_gather_for_generation=false makes the processes exchange all weights for every generated "
                "token, which is many times slower. Leave it out, unless the model's weights exceed one device."
            )
    elif lora is None and run.model.dtype == "bfloat16":
        yield Finding(
            "model.dtype=bfloat16 without LoRA or ZeRO rounds updates away. Use model.dtype=fastest, or strategy=zero2."
        )
    if trainer.get("sync_ref_model") and (lora or not trainer.get("beta")):
        yield Finding("trainer.sync_ref_model needs a reference model: strategy=zero3 with trainer.beta above 0.")
    sampling = trainer.get("generation_kwargs")
    sampling = {**trainer, **sampling} if isinstance(sampling, dict) else trainer
    if sampling.get("top_k") == 1 or sampling.get("do_sample") is False or sampling.get("min_p") == 1:
        yield Finding(
            "trainer.top_k=1, min_p=1 and do_sample=false make all completions of a prompt alike, so nothing is "
            "learned. Let the model sample."
        )
    if not (run.method.distills or any(term.weight for term in run.reward.terms.values())):
        yield Finding("reward.terms: every weight is 0, so nothing is learned. Give one term a weight.")
    if lora and "lm_head" in lora.target_modules:
        yield Finding("strategy.lora.target_modules: TRL cannot train an adapter on lm_head. Take it off the list.")
    rate = trainer.get("learning_rate", 1e-6)
    least = _LEAST_LORA_RATE if lora else _LEAST_FULL_RATE
    if rate < least and "grpo" in run.method.stages:
        yield warning(
            f"trainer.learning_rate={rate:g} is too small to move the model, so this run only tests the wiring. "
            f"To learn, use {10 * least:g} or more."
        )


def _check_evaluation(run: Run) -> Iterator[Finding]:
    every, iterations = run.eval.every_steps, run.trainer.get("num_iterations", 1)
    if run.eval.size == 0 and (every or run.eval.validation_size):
        yield Finding("eval.size=0 skips evaluation, so leave out eval.every_steps and eval.validation_size.")
    if every and every % iterations:
        yield Finding(f"eval.every_steps={every} must be a multiple of trainer.num_iterations={iterations}.")
    if run.eval.keep_best and (not (every or len(run.method.stages) > 1) or run.eval.validation_size == 0):
        yield Finding(
            "eval.keep_best chooses on validation rows. Set eval.every_steps, and eval.validation_size above 0."
        )


def check_hardware(run: Run, hardware: Hardware) -> Iterator[Finding]:
    trainer = run.trainer
    optimizer = str(trainer.get("optim", ""))
    backend = backend_of(run)
    wanted = {
        "trainer.use_liger_kernel": (trainer.get("use_liger_kernel"), "liger_kernel"),
        f"trainer.optim={optimizer}": ("paged" in optimizer, None),
        f"model.attention={run.model.attention}": (run.model.attention == "flash_attention_2", "flash_attn"),
        "trainer.tf32": (trainer.get("tf32"), None),
    }
    for setting, (chosen, module) in wanted.items():
        if chosen and not hardware.gpu:
            yield Finding(f"{setting} needs a GPU, and this run has none. Leave it out, or choose other hardware.")
        elif chosen and module:
            yield from backend.check_package(module, setting)
    if hardware.gpu:
        yield from _check_gpu(run, hardware, backend.runs_here)
    for name in _REPORTERS:
        if name in run.reporters:
            yield from backend.check_package(name, f"trainer.report_to={name}")
    if run.strategy.deepspeed is not None:
        yield from backend.check_package("deepspeed", "strategy.deepspeed", extra="deepspeed")


def _check_gpu(run: Run, hardware: Hardware, runs_here: bool) -> Iterator[Finding]:
    if not hardware.has_bfloat16 and run.model.dtype == "bfloat16":
        yield Finding(f"model.dtype=bfloat16: a {hardware.gpu} has no such arithmetic. Use model.dtype=auto.")
    if not hardware.has_bfloat16 and run.trainer.get("tf32"):
        yield Finding(f"trainer.tf32: a {hardware.gpu} has no such arithmetic. Leave it out.")
    if "flash" in run.model.attention and not run.computes_in_bfloat16(hardware.bfloat16_device):
        yield Finding(
            f"model.attention={run.model.attention} needs bfloat16, and this run computes in float32. "
            "Use model.attention=sdpa."
        )
    settings = settings_that_need_triton(run) if runs_here else []
    if settings and not triton_can_compile():
        yield Finding(
            f"{settings[0]} uses Triton, which needs a C compiler and Python's headers. "
            "Install gcc and python3-dev, or leave that setting out."
        )


def context_of(model_config: "PreTrainedConfig") -> int:
    """0 where it is not known."""
    return getattr(model_config.get_text_config(), "max_position_embeddings", None) or 0


def check_context(run: Run, model_config: "PreTrainedConfig", longest_prompt: int) -> Iterator[Finding]:
    context = context_of(model_config)
    if context and longest_prompt + run.max_completion_tokens > context:
        yield Finding(
            f"The longest prompt's {longest_prompt} tokens and trainer.max_completion_length="
            f"{run.max_completion_tokens} exceed the model's context of {context}. Lower that, or prompt.max_tokens."
        )
