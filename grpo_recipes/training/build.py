"""Builds the trainers that a Run describes."""

import copy
import math
from typing import Any

import torch
from datasets import Dataset
from transformers import PrinterCallback, set_seed
from transformers.integrations import get_available_reporting_integrations
from trl import GRPOConfig, SFTConfig
from trl.trainer.utils import disable_dropout_in_model

from grpo_recipes.config.batch import DEFAULT_PER_DEVICE, BatchLayout, derive_batch, sft_batch
from grpo_recipes.config.trainer_rules import SHARED_WITH_SFT
from grpo_recipes.data.parts import parts_of
from grpo_recipes.engine import loading
from grpo_recipes.engine.choice import engine_of
from grpo_recipes.engine.decoding.compiled import compiled_for
from grpo_recipes.engine.decoding.passes import passes_for
from grpo_recipes.engine.episodes import EpisodeRunner
from grpo_recipes.run.models import ModelSource
from grpo_recipes.run.reward_terms import measures_reward
from grpo_recipes.run.run import Run
from grpo_recipes.store.steps import StepLog
from grpo_recipes.system import ranks
from grpo_recipes.training.context import StageContext
from grpo_recipes.training.group_log import GroupLog
from grpo_recipes.training.grpo_trainer import GrpoTrainer
from grpo_recipes.training.resumable import ResumableTrainer
from grpo_recipes.training.sft_trainer import SftTrainer
from grpo_recipes.training.step.drawing import Parts
from grpo_recipes.training.step.groups import Objective
from grpo_recipes.training.step.metrics import logged_parts
from grpo_recipes.training.step.policy import Generation
from grpo_recipes.training.step.reference import Reference
from grpo_recipes.training.step.rehearsal import Rehearsal
from grpo_recipes.training.step.rollouts import Episodes, Replies, Rollouts
from grpo_recipes.training.step.sampler import Drawing, Sampler
from grpo_recipes.training.step.scoring import StepScorer
from grpo_recipes.training.step.update import Update

# The supervised stage takes these from `trainer.*` too, unless `sft.*` has its own.
_DEFAULTS_FOR_SFT = ("activation_checkpointing", "activation_checkpointing_kwargs", "save_strategy")


def build_grpo_trainer(context: StageContext, objective: Objective) -> GrpoTrainer:
    run, source, engine = context.run, context.trainable_source, engine_of(context.run)
    # The arguments come first: under ZeRO-3 they make the model load straight into shards.
    arguments = grpo_config(run, source, context.state["max_steps"])
    model = _load(context)
    generation = Generation(
        engine=engine,
        passes=(compiled_for if run.decoding.compile else passes_for)(arguments.device),
        draft_tokens=run.decoding.draft_tokens,
        gold=context.gold,
        has_turns=bool(run.tools.use),
        candidates=run.decoding.candidates,
    )
    sampler = _sampler(context, arguments, model.generation_config.eos_token_id, objective)
    if run.batch.rehearsed:
        parts = parts_of([row.example for row in context.rows], run)
        objective = Rehearsal(objective, run.batch.rehearsed, context.gold.usable, parts)
    reference = Reference([row.prompt for row in context.rows], context.tokenizer)
    with engine.starting(model, source.revision):
        trainer = GrpoTrainer(
            generation=generation,
            sampler=sampler,
            objective=objective,
            update=Update(reference, context.gold, run.batch.per_device or DEFAULT_PER_DEVICE),
            group_log=GroupLog(context.log, context.rows, context.tokenizer),
            model=model,
            args=arguments,
            processing_class=context.tokenizer,
            peft_config=loading.lora_config(run, source),
        )
    _finish(trainer, run)
    return trainer


def _sampler(context: StageContext, arguments: GRPOConfig, stops: list[int], objective: Objective) -> Sampler:
    run, rows, tokenizer = context.run, context.rows, context.tokenizer
    rollouts: Rollouts
    if run.tools.use:
        rollouts = Episodes(rows, tokenizer, EpisodeRunner(run, tokenizer, stops))
    else:
        rollouts = Replies(rows, tokenizer, stops)
    examples = [row.example for row in rows]
    knows_correct = not measures_reward(run.reward, examples)
    scorer = StepScorer(context.evaluator.scorer, examples, knows_correct, context.status.warn)
    weights = {name: term.weight for name, term in run.reward.terms.items()}
    parts = parts_of(examples, run)
    adapts = run.batch.draw == "adaptive"
    if run.batch.draw == "auto":
        adapts = knows_correct and arguments.shuffle_dataset and len(set(parts)) > 1
    drawing = Drawing(
        parts=Parts(parts) if adapts else None,
        revisit_solved=run.batch.revisit_solved,
        refill_rounds=run.batch.refill_rounds,
        teaches=lambda group: group.has_signal or bool(objective([group]).gold_rows),
    )
    logged = logged_parts(parts) if knows_correct else None
    return Sampler(arguments, len(rows), rollouts, scorer, weights, drawing, logged)


def build_sft_trainer(context: StageContext) -> SftTrainer:
    run, gold = context.run, context.gold
    arguments = sft_config(run, context.log.counts(context.state)["max_steps"])
    model = _load(context)
    if run.trainer.get("disable_dropout"):
        disable_dropout_in_model(model)
    # A few demonstrations may not fill a step.
    repeats = math.ceil(sft_batch(run, ranks.world_size()).rows / len(gold.usable))
    trainer = SftTrainer(
        first_token_weight=run.augment.first_token_weight,
        rows_per_pass=run.batch.per_device or DEFAULT_PER_DEVICE,
        gathers_for_generation=run.trainer.get("ds3_gather_for_generation", True),
        model=model,
        args=arguments,
        processing_class=context.tokenizer,
        train_dataset=Dataset.from_dict({"row": gold.usable * repeats}),
        data_collator=lambda items: {"rows": [gold.row(item["row"]) for item in items]},
        peft_config=loading.lora_config(run, context.trainable_source),
    )
    _finish(trainer, run)
    return trainer


def grpo_config(run: Run, source: ModelSource, max_steps: int) -> GRPOConfig:
    batch, engine = derive_batch(run.batch, run.group_size, ranks.world_size()), engine_of(run)
    reference = loading.quantized("8bit" if run.has_8bit_reference else "none", loading.choose_dtype(run))
    derived = {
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
    reporters = get_available_reporting_integrations() if "all" in run.reporters else run.reporters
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
        "report_to": [name for name in reporters if name != "wandb"] or "none",
    }
    if given.get("save_steps") is None:
        # Our callback asks for checkpoints by the clock, and transformers still writes that of the last step.
        derived["save_steps"] = max_steps
    return ours | copy.deepcopy(given) | derived


def _load(context: StageContext) -> Any:
    set_seed(context.run.seed)
    return loading.load_model(context.run, context.trainable_source, context.tokenizer, trainable=True)


def _finish(trainer: ResumableTrainer, run: Run) -> None:
    trainer.remove_callback(PrinterCallback)
    if run.model.quantization == "none":
        return
    for weight in trainer.model.parameters():
        if weight.requires_grad:
            weight.data = weight.data.float()  # TRL makes QLoRA's adapters bfloat16, which rounds updates away.
