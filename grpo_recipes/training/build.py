"""Builds the trainers that a Run describes."""

import copy
from typing import Any

import torch
from datasets import Dataset
from transformers import PrinterCallback, set_seed
from trl import GRPOConfig, SFTConfig
from trl.trainer.utils import disable_dropout_in_model

from grpo_recipes.config.batch import DEFAULT_PER_DEVICE, BatchLayout, derive_batch, sft_batch
from grpo_recipes.config.checkpoints import saves_by_time
from grpo_recipes.config.trainer_rules import SHARED_WITH_SFT
from grpo_recipes.core import ranks
from grpo_recipes.engine import loading
from grpo_recipes.engine.choice import engine_of
from grpo_recipes.engine.episodes import EpisodeRunner
from grpo_recipes.run.models import ModelSource
from grpo_recipes.run.run import Run
from grpo_recipes.store.steps import StepLog
from grpo_recipes.training.context import StageContext
from grpo_recipes.training.episode_trainer import EpisodeTrainer
from grpo_recipes.training.gold import GoldAnswers
from grpo_recipes.training.gold_trainer import GoldTrainer
from grpo_recipes.training.reference import ReferenceStart
from grpo_recipes.training.refill import RefillingTrainer
from grpo_recipes.training.resumable import ResumableTrainer
from grpo_recipes.training.rewards import BatchScorer
from grpo_recipes.training.rollouts import Rollouts
from grpo_recipes.training.sft_trainer import SharingSftTrainer
from grpo_recipes.training.sharing_trainer import SharingTrainer

# The supervised stage takes these from `trainer.*` too, unless `sft.*` has its own.
_DEFAULTS_FOR_SFT = ("activation_checkpointing", "activation_checkpointing_kwargs", "save_strategy")


def build_trainer(context: StageContext, *features: type[SharingTrainer]) -> SharingTrainer:
    """Each of `features` is a subclass of our `GRPOTrainer` that adds one thing, and works together with the others."""
    run, rows, tokenizer, source = context.run, context.rows, context.tokenizer, context.trainable_source
    # The arguments come first: under ZeRO-3 they make the model load straight into shards.
    arguments = grpo_config(run, source, context.state["max_steps"])
    model = _load(context)
    stops, engine = model.generation_config.eos_token_id, engine_of(run)
    runner = EpisodeRunner(run, tokenizer, stops) if run.tools.use else None
    scorer = BatchScorer(context, stops, runner.toolbox.names if runner else [])
    features += (RefillingTrainer,) if run.batch.refill_rounds or run.batch.revisit_solved < 1 else ()
    features += (EpisodeTrainer,) if runner else ()
    with engine.starting(model, source.revision):
        trainer = type("RunTrainer", (*features, SharingTrainer), {})(
            model=model,
            args=arguments,
            processing_class=tokenizer,
            train_dataset=Dataset.from_dict({"prompt": [row.prompt for row in rows], "row": range(len(rows))}),
            reward_funcs=scorer.reward_functions(),
            peft_config=loading.lora_config(run, source),
        )
    trainer.engine, trainer.scorer, trainer.budget = engine, scorer, run.batch
    trainer.rollouts = Rollouts(run, trainer.args.device, GoldAnswers(run, rows, tokenizer, context.evaluator.scorer))
    trainer.reference_start = ReferenceStart([row.prompt for row in rows], tokenizer)
    if runner:
        trainer.use_tools(runner, rows)
    _finish(trainer, run)
    return trainer


def build_sft_trainer(context: StageContext) -> SharingSftTrainer:
    run, gold = context.run, GoldAnswers(context.run, context.rows, context.tokenizer)
    arguments = sft_config(run, context.log.counts(context.state)["max_steps"])
    model = _load(context)
    if run.trainer.get("disable_dropout"):
        disable_dropout_in_model(model)
    trainer = SharingSftTrainer(
        model=model,
        args=arguments,
        processing_class=context.tokenizer,
        train_dataset=Dataset.from_dict({"row": gold.usable}),
        data_collator=lambda items: {"rows": [gold.row(item["row"]) for item in items]},
        peft_config=loading.lora_config(run, context.trainable_source),
    )
    trainer.first_token_weight = run.augment.first_token_weight
    trainer.gathers_for_generation = run.trainer.get("ds3_gather_for_generation", True)
    _finish(trainer, run)
    return trainer


def grpo_config(run: Run, source: ModelSource, max_steps: int) -> GRPOConfig:
    batch, engine = derive_batch(run.batch, run.group_size, ranks.world_size()), engine_of(run)
    reference = loading.quantized("8bit" if run.has_8bit_reference else "none", loading.choose_dtype(run))
    derived = {
        "reward_weights": [term.weight for term in run.reward.terms.values()],
        "generation_kwargs": copy.deepcopy(engine.generation_kwargs()) or None,
        # TRL loads the reference model with these.
        "model_init_kwargs": loading.loading_options(run, source) | reference,
    }
    given = engine.trainer_defaults() | dict(run.trainer)
    return GRPOConfig(**_arguments(run, given, run.folder.grpo, batch, max_steps) | derived)


def sft_config(run: Run, max_steps: int) -> SFTConfig:
    given = {key: run.trainer[key] for key in (*SHARED_WITH_SFT, *_DEFAULTS_FOR_SFT) if key in run.trainer}
    derived = {
        "model_init_kwargs": None,
        "data_seed": run.seed,
        "dataloader_drop_last": True,
        "dataset_kwargs": {"skip_prepare_dataset": True},
        "remove_unused_columns": False,
        "max_length": None,
    }
    batch = sft_batch(run, ranks.world_size())
    return SFTConfig(**_arguments(run, given | dict(run.sft), run.folder.sft, batch, max_steps) | derived)


def _arguments(run: Run, given: dict[str, Any], log: StepLog, batch: BatchLayout, max_steps: int) -> dict[str, Any]:
    on_cpu = not torch.cuda.is_available()
    ours: dict[str, object] = {"disable_tqdm": True, "logging_nan_inf_filter": False, "dataloader_pin_memory": False}
    if on_cpu and run.strategy.deepspeed:
        ours["optim"] = "adamw_torch"
    if not run.strategy.deepspeed:
        ours["ddp_find_unused_parameters"] = False
    derived = {
        "output_dir": str(log.checkpoints),
        "seed": run.seed,
        "max_steps": max_steps,
        "logging_steps": 1,
        "per_device_train_batch_size": batch.per_device,
        "gradient_accumulation_steps": batch.accumulation,
        "use_cpu": on_cpu,
        "bf16": run.computes_in_bfloat16(loading.bfloat16_device()),
        "deepspeed": copy.deepcopy(run.strategy.deepspeed),
        # worker/tracking.py logs to W&B, and transformers would log everything a second time.
        "report_to": [name for name in run.reporters if name != "wandb"] or "none",
    }
    if saves_by_time(given):
        # Our callback asks for those checkpoints, and transformers still writes that of the last step.
        ours["save_steps"] = max_steps
    return ours | copy.deepcopy(given) | derived


def _load(context: StageContext) -> Any:
    set_seed(context.run.seed)
    return loading.load_model(context.run, context.trainable_source, context.tokenizer, trainable=True)


def _finish(trainer: ResumableTrainer, run: Run) -> None:
    trainer.remove_callback(PrinterCallback)
    if isinstance(trainer, GoldTrainer):
        trainer.gold_rows_per_pass = run.batch.per_device or DEFAULT_PER_DEVICE
    for weight in trainer.model.parameters() if run.model.quantization != "none" else ():
        if weight.requires_grad:
            weight.data = weight.data.float()  # TRL makes QLoRA's adapters bfloat16, which rounds updates away.
