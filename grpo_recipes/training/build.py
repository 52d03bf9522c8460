"""Builds the trainer that a Run describes."""

import copy
from typing import Any

import torch
from datasets import Dataset
from peft import LoraConfig
from transformers import PrinterCallback, set_seed
from trl import GRPOConfig

from grpo_recipes.config.batch import derive_batch
from grpo_recipes.core import ranks
from grpo_recipes.core.example import RenderedExample
from grpo_recipes.engine.episodes import EpisodeRunner
from grpo_recipes.engine.loading import choose_dtype, load_model, loading_options, merge_adapter, quantized
from grpo_recipes.rewards.scorer import Scorer
from grpo_recipes.run.models import ModelSource
from grpo_recipes.run.run import Run
from grpo_recipes.tools.definitions import tool_definitions
from grpo_recipes.training.rewards import reward_functions
from grpo_recipes.training.trainer import EpisodeTrainer, SharingTrainer


def build_trainer(
    run: Run, source: ModelSource, rows: list[RenderedExample], scorer: Scorer, max_steps: int
) -> SharingTrainer:
    tokenizer = source.load_tokenizer(run.trusts_remote_code)
    if source.adapter and not run.strategy.lora:
        source = merge_adapter(run, source)
    # The arguments come first: under ZeRO-3 they make the model load straight into shards.
    arguments = grpo_config(run, source, max_steps)
    set_seed(run.seed)
    model = load_model(run, source, tokenizer, trainable=True)
    stops = model.generation_config.eos_token_id
    trainer = (EpisodeTrainer if run.tools.use else SharingTrainer)(
        model=model,
        args=arguments,
        processing_class=tokenizer,
        train_dataset=Dataset.from_dict({"prompt": [row.prompt for row in rows], "row": range(len(rows))}),
        reward_funcs=reward_functions(scorer, rows, tokenizer, stops, list(tool_definitions(run.tools))),
        peft_config=None if source.adapter else _lora_config(run, source),
    )
    trainer.remove_callback(PrinterCallback)
    if isinstance(trainer, EpisodeTrainer):
        trainer.use_tools(EpisodeRunner(run, tokenizer, stops), rows)
    for weight in trainer.model.parameters() if run.model.quantization != "none" else ():
        if weight.requires_grad:
            weight.data = weight.data.float()  # TRL makes QLoRA's adapters bfloat16, which rounds updates away.
    return trainer


def grpo_config(run: Run, source: ModelSource, max_steps: int) -> GRPOConfig:
    batch = derive_batch(run.batch, run.group_size, ranks.world_size())
    on_cpu = not torch.cuda.is_available()
    ours: dict[str, Any] = {"disable_tqdm": True, "logging_nan_inf_filter": False, "dataloader_pin_memory": False}
    if on_cpu and run.strategy.deepspeed:
        ours["optim"] = "adamw_torch"
    if not run.strategy.deepspeed:
        ours["ddp_find_unused_parameters"] = False
    if run.vllm_mode:
        # Otherwise vLLM reserves room for the model's whole context.
        ours["vllm_max_model_length"] = run.prompt.max_tokens + run.max_completion_tokens
    reference = quantized("8bit" if run.has_8bit_reference else "none", choose_dtype(run))
    derived = {
        "output_dir": str(run.folder.checkpoints),
        "seed": run.seed,
        "max_steps": max_steps,
        "logging_steps": 1,
        "per_device_train_batch_size": batch.per_device,
        "gradient_accumulation_steps": batch.accumulation,
        "reward_weights": [term.weight for term in run.reward.terms.values()],
        "use_cpu": on_cpu,
        "bf16": choose_dtype(run) == torch.bfloat16,
        "deepspeed": copy.deepcopy(run.strategy.deepspeed),
        # TRL loads the reference model with these.
        "model_init_kwargs": loading_options(run, source) | reference,
        # worker/tracking.py logs to W&B, and transformers would log everything a second time.
        "report_to": [name for name in run.reporters if name != "wandb"] or "none",
    }
    if run.tools.use and (per_turn := run.tools.max_turn_tokens):
        limit = {"max_tokens" if run.vllm_mode else "max_new_tokens": min(per_turn, run.max_completion_tokens)}
        derived["generation_kwargs"] = (run.trainer.get("generation_kwargs") or {}) | limit
    return GRPOConfig(**ours | copy.deepcopy(dict(run.trainer)) | derived)


def _lora_config(run: Run, source: ModelSource) -> LoraConfig | None:
    if not (lora := run.strategy.lora):
        return None
    return LoraConfig(
        task_type="CAUSAL_LM",
        r=lora.r,
        lora_alpha=lora.alpha,
        target_modules=lora.target_modules,
        revision=source.revision,
    )
