"""The rules for `trainer.*` and `sft.*` that need no torch: which keys are ours, and which values make sense."""

from collections.abc import Callable, Iterator
from typing import Any

from grpo_recipes.core.errors import suggestion

_BATCH = "it is derived: set batch.prompts_per_step, trainer.num_generations and batch.per_device"
_EVALUATION = "evaluation is set under eval.*"
_RESUME = "a run resumes when you repeat its command with the same output_dir"
_METRICS = "metrics.jsonl has one line for every step"

# These describe the model, the machine or where results go, and the checks before a launch read them in one place.
SHARED_WITH_SFT = (
    *("model_init_kwargs", "trust_remote_code", "router_aux_loss_coef", "neftune_noise_alpha", "use_liger_kernel"),
    *("optim", "optim_args", "tf32", "ddp_timeout", "report_to"),
)
_REFUSED_IN_BOTH = {
    "auto_find_batch_size": _BATCH,
    "output_dir": "set output_dir",
    "seed": "set seed",
    "data_seed": "set seed, or dataset.split_seed",
    "bf16": "set model.dtype",
    "fp16": "set model.dtype",
    "use_cpu": "the GPUs that are found are used: hide them with CUDA_VISIBLE_DEVICES=''",
    "deepspeed": "choose strategy=zero3 and set strategy.deepspeed",
    "fsdp": "choose strategy=zero3",
    "eval_strategy": _EVALUATION,
    "eval_on_start": _EVALUATION,
    "load_best_model_at_end": _EVALUATION,
    "resume_from_checkpoint": _RESUME,
    "ignore_data_skip": _RESUME,
    "enable_jit_checkpoint": "SIGTERM already saves: set backend.grace_seconds",
    "save_only_model": "such checkpoints cannot resume: set trainer.save_strategy=no to save less",
    "logging_steps": _METRICS,
    "logging_strategy": _METRICS,
    "remove_unused_columns": "the run needs every column",
}
_SAME_TEXT = "the stage learns the gold answer's tokens alone, after exactly the prompt that GRPO uses"
_REFUSED = {
    "trainer": {
        **_REFUSED_IN_BOTH,
        "per_device_train_batch_size": "it is derived: cap it with batch.per_device",
        **dict.fromkeys(("gradient_accumulation_steps", "generation_batch_size", "steps_per_generation"), _BATCH),
        "reward_weights": "set reward.terms.NAME.weight",
    },
    "sft": {
        **_REFUSED_IN_BOTH,
        **dict.fromkeys(("completion_only_loss", "assistant_only_loss", "chat_template_path"), _SAME_TEXT),
        **dict.fromkeys(("eos_token", "pad_token", "dataset_text_field", "dataset_kwargs"), _SAME_TEXT),
        **dict.fromkeys(("max_length", "truncation_mode"), "nothing is cut: set prompt.max_tokens"),
        **dict.fromkeys(("packing", "padding_free"), "prompt sharing already leaves the padding out"),
        **dict.fromkeys(("label_smoothing_factor", "torch_compile"), "it does not work with TRL's fused output layer"),
        **dict.fromkeys(("shuffle_dataset", "train_sampling_strategy"), "the rows are shuffled by `seed`"),
        "average_tokens_across_devices": "the loss is always the mean over the step's tokens",
        **{key: f"set trainer.{key}, which holds for all stages" for key in SHARED_WITH_SFT},
    },
}

# GRPOConfig takes any text for these, and TRL objects only at the first step.
_GRPO_CHOICES = {
    "loss_type": ("grpo", "dapo", "dr_grpo", "bnpo", "cispo", "sapo", "luspo", "vespo"),
    "scale_rewards": ("group", "batch", "none"),
    "importance_sampling_level": ("token", "sequence"),
    "multi_objective_aggregation": ("sum_then_normalize", "normalize_then_sum"),
    "vllm_mode": ("colocate", "server"),
    "save_strategy": ("steps", "epoch", "no"),
}
_CHOICES = {"trainer": _GRPO_CHOICES, "sft": _GRPO_CHOICES | {"loss_type": ("nll", "dft")}}
_COUNTS = ("max_completion_length", "num_iterations", "per_device_train_batch_size", "gradient_accumulation_steps")

_RANGES: dict[str, tuple[Callable[[float], bool], str]] = {
    "num_generations": (lambda value: value >= 2, "at least 2, since a completion is compared with its group"),
    "max_steps": (lambda value: value >= 1 or value == -1, "at least 1, or -1 to count num_train_epochs"),
    "top_p": (lambda value: 0 < value <= 1, "above 0 and at most 1"),
    "vllm_gpu_memory_utilization": (lambda value: 0 < value < 1, "between 0 and 1"),
    **dict.fromkeys(_COUNTS, (lambda value: value >= 1, "at least 1")),
    **dict.fromkeys(
        ("temperature", "repetition_penalty", "num_train_epochs", "save_steps"), (lambda value: value > 0, "above 0")
    ),
    **dict.fromkeys(("learning_rate", "beta", "top_k", "epsilon"), (lambda value: value >= 0, "0 or more")),
}
# With these values a field is ours to work out, and TRL never sees them.
_AUTOMATIC: dict[str, dict[str, str | None]] = {
    "trainer": {
        **dict.fromkeys(("max_steps", "warmup_steps", "lr_scheduler_type", "activation_checkpointing"), "auto"),
        "save_steps": None,
    },
    "sft": {"save_steps": None},
}
_WHOLE = ("num_generations", "max_steps", "top_k", *_COUNTS)
_UNDER_MODEL = {
    "dtype": "dtype",
    "attn_implementation": "attention",
    "revision": "revision",
    "quantization_config": "quantization",
}
# YAML reads `no` as false, and TRL takes booleans for `scale_rewards`.
_SPELLED_OUT = {("save_strategy", False): "no", ("scale_rewards", False): "none", ("scale_rewards", True): "group"}


def normalise(trainer: dict[str, Any]) -> dict[str, Any]:
    values = {key: _SPELLED_OUT.get((key, v), v) if type(v) is bool else v for key, v in trainer.items()}
    # transformers would let our YAML, which has the new names, silently win over a person's old ones.
    for suffix in ("checkpointing", "checkpointing_kwargs"):
        if f"gradient_{suffix}" in values:
            values[f"activation_{suffix}"] = values.pop(f"gradient_{suffix}")
    return values


def without_automatic(fields: dict[str, Any], section: str) -> dict[str, Any]:
    automatic = _AUTOMATIC[section]
    return {key: value for key, value in fields.items() if key not in automatic or value != automatic[key]}


def rule_problems(fields: dict[str, Any], section: str) -> Iterator[str]:
    refused, choices = _REFUSED[section], _CHOICES[section]
    if fields.get("push_to_hub"):
        yield (
            f"{section}.push_to_hub would upload the checkpoints' folder, which holds answers to held-out rows. "
            "Set it to false, and push the result with `export RUN DEST push=NAME`."
        )
    for key, value in without_automatic(fields, section).items():
        if key in refused:
            yield f"{section}.{key} cannot be set; {refused[key]}."
        elif key in choices and value not in choices[key]:
            yield f"{section}.{key}={value}: not a known value. {suggestion(value, choices[key])}"
        elif key in _RANGES:
            allowed, expected = _RANGES[key]
            kind, types = ("a whole number", (int,)) if key in _WHOLE else ("a number", (int, float))
            if type(value) not in types or not allowed(value):
                yield f"{section}.{key}={value}: must be {kind}, {expected}."
    if section == "trainer":
        yield from _nested_problems(fields)


def _nested_problems(trainer: dict[str, Any]) -> Iterator[str]:
    if "enable_thinking" in (trainer.get("chat_template_kwargs") or ()):
        yield "trainer.chat_template_kwargs.enable_thinking cannot be set; set model.thinking."
    for key, setting in _UNDER_MODEL.items():
        if key in (trainer.get("model_init_kwargs") or ()):
            yield f"trainer.model_init_kwargs.{key} cannot be set; set model.{setting}."
