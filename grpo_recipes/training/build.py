"""Builds the trainer that a Run describes."""

import copy

import torch
from datasets import Dataset
from transformers import PrinterCallback, set_seed
from trl import GRPOConfig

from grpo_recipes.config.batch import derive_batch
from grpo_recipes.core import ranks
from grpo_recipes.engine import loading
from grpo_recipes.engine.choice import engine_of
from grpo_recipes.engine.episodes import EpisodeRunner
from grpo_recipes.run.models import ModelSource
from grpo_recipes.run.run import Run
from grpo_recipes.tools.definitions import tool_definitions
from grpo_recipes.training.context import StageContext
from grpo_recipes.training.rewards import reward_functions
from grpo_recipes.training.trainer import EpisodeTrainer, SharingTrainer


def build_trainer(context: StageContext) -> SharingTrainer:
    run, rows, tokenizer, source = context.run, context.rows, context.tokenizer, context.trainable_source
    # The arguments come first: under ZeRO-3 they make the model load straight into shards.
    arguments = grpo_config(run, source, context.state["max_steps"])
    set_seed(run.seed)
    model = loading.load_model(run, source, tokenizer, trainable=True)
    stops = model.generation_config.eos_token_id
    engine = engine_of(run)
    with engine.starting(model, source.revision):
        trainer = (EpisodeTrainer if run.tools.use else SharingTrainer)(
            model=model,
            args=arguments,
            processing_class=tokenizer,
            train_dataset=Dataset.from_dict({"prompt": [row.prompt for row in rows], "row": range(len(rows))}),
            reward_funcs=reward_functions(
                context.evaluator.scorer, rows, tokenizer, stops, list(tool_definitions(run.tools))
            ),
            peft_config=loading.lora_config(run, source),
        )
    trainer.engine = engine
    trainer.remove_callback(PrinterCallback)
    if isinstance(trainer, EpisodeTrainer):
        trainer.use_tools(EpisodeRunner(run, tokenizer, stops), rows)
    for weight in trainer.model.parameters() if run.model.quantization != "none" else ():
        if weight.requires_grad:
            weight.data = weight.data.float()  # TRL makes QLoRA's adapters bfloat16, which rounds updates away.
    return trainer


def grpo_config(run: Run, source: ModelSource, max_steps: int) -> GRPOConfig:
    batch = derive_batch(run.batch, run.group_size, ranks.world_size())
    on_cpu, engine = not torch.cuda.is_available(), engine_of(run)
    ours: dict[str, object] = {"disable_tqdm": True, "logging_nan_inf_filter": False, "dataloader_pin_memory": False}
    if on_cpu and run.strategy.deepspeed:
        ours["optim"] = "adamw_torch"
    if not run.strategy.deepspeed:
        ours["ddp_find_unused_parameters"] = False
    reference = loading.quantized("8bit" if run.has_8bit_reference else "none", loading.choose_dtype(run))
    derived = {
        "output_dir": str(run.folder.checkpoints),
        "seed": run.seed,
        "max_steps": max_steps,
        "logging_steps": 1,
        "per_device_train_batch_size": batch.per_device,
        "gradient_accumulation_steps": batch.accumulation,
        "reward_weights": [term.weight for term in run.reward.terms.values()],
        "generation_kwargs": copy.deepcopy(engine.generation_kwargs()) or None,
        "use_cpu": on_cpu,
        "bf16": run.computes_in_bfloat16(loading.device_has_bfloat16()),
        "deepspeed": copy.deepcopy(run.strategy.deepspeed),
        # TRL loads the reference model with these.
        "model_init_kwargs": loading.loading_options(run, source) | reference,
        # worker/tracking.py logs to W&B, and transformers would log everything a second time.
        "report_to": [name for name in run.reporters if name != "wandb"] or "none",
    }
    return GRPOConfig(**ours | engine.trainer_defaults() | copy.deepcopy(dict(run.trainer)) | derived)
