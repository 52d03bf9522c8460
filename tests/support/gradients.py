"""Runs stock `GRPOTrainer` and ours on the same completions, and compares loss and gradients.

As a program on two ranks, it does so there: `-m tests.support.gradients MODEL ddp|zero2|zero3`.
"""

import copy
import datetime
import os
import random
import sys
import tempfile

import torch
from datasets import Dataset
from omegaconf import OmegaConf
from peft import LoraConfig
from transformers import AutoModelForCausalLM, AutoTokenizer, TrainerCallback
from trl import GRPOConfig, GRPOTrainer

from grpo_recipes import Example
from grpo_recipes.config.compose import CONF
from grpo_recipes.core import ranks
from grpo_recipes.core.example import RenderedExample
from grpo_recipes.engine.decoder import Decoder
from grpo_recipes.engine.episodes import EpisodeRunner
from grpo_recipes.engine.sharing.tree import MicroBatchLimit
from grpo_recipes.training.episode_trainer import EpisodeTrainer
from grpo_recipes.training.reference import ReferenceStart
from grpo_recipes.training.rollouts import Rollouts
from grpo_recipes.training.sharing_trainer import SharingTrainer
from grpo_recipes.worker.process import join_ranks
from tests.support import runs, warm_up
from tests.support.models import WORDS

warm_up.libraries()

GROUP, STEPS, LEARNING_RATE = 4, 2, 0.05
# The word that is a call, in the models of `write_caller`.
CALL = 7


def prompts(count):
    chance = random.Random(1)
    return ["system a b c user " + " ".join(chance.choices("abcdefghi", k=3 + 9 * row)) for row in range(count)]


def completion(prompt_ids, index):
    """Of uneven length, with common beginnings, a repeat, and one that is cut off."""
    chance = random.Random(sum(prompt_ids))
    start = chance.choices(range(2, len(WORDS)), k=3)
    endings = [chance.choices(range(2, len(WORDS)), k=length) for length in (1, 4, 5)]
    group = [[*start, *endings[0], 0], [*start[:2], *endings[1], 0], [*start, *endings[2]], [*start, *endings[0], 0]]
    return ([0] if index % GROUP == 3 and len(prompt_ids) % 2 else group[index % GROUP]).copy()


class FixedCompletions:
    def _generate_single_turn(self, prompt_ids, *_, **__):
        first = ranks.rank() * len(prompt_ids)
        return [completion(ids, first + row) for row, ids in enumerate(prompt_ids)], None, None


class Stock(FixedCompletions, GRPOTrainer):
    pass


class Shared(FixedCompletions, SharingTrainer):
    pass


def episodes(shares):
    """Scripted episodes of one to three turns, with the real tool in between."""

    class Scripted(EpisodeTrainer):
        def train(self):
            self.micro_batch_limit = self.micro_batch_limit if shares else None
            rows = [
                RenderedExample(Example(str(n), []), prompt) for n, prompt in enumerate(self.train_dataset["prompt"])
            ]
            self.use_tools(
                EpisodeRunner(
                    runs.compose("tools=look", "trainer.max_completion_length=30"), self.processing_class, [0]
                ),
                rows,
            )
            return super().train()

        def _complete(self, contexts, *_, **__):
            replies = ([CALL, 0], [6, CALL, 0], [CALL, CALL, 0], [6, 2, 0])
            return (
                [[6, 0] if ids.count(CALL) > 1 else replies[n % GROUP].copy() for n, ids in enumerate(contexts)],
                None,
                None,
            )

    return Scripted


class Weights(TrainerCallback):
    """With plain SGD, a step's change of the weights is its gradient, however they are sharded."""

    def __init__(self):
        self.history = []

    def on_train_begin(self, args, state, control, model, **_):
        self.on_step_end(args, state, control, model)

    def on_step_end(self, args, state, control, model, **_):
        trainable = {name: weight for name, weight in model.named_parameters() if weight.requires_grad}
        if args.deepspeed:
            from deepspeed.utils import safe_get_full_fp32_param

            trainable = {name: safe_get_full_fp32_param(weight) for name, weight in trainable.items()}
        self.history.append({name: weight.detach().clone() for name, weight in trainable.items()})

    def gradients(self):
        pairs = zip(self.history, self.history[1:], strict=False)
        return [{name: (old[name] - new[name]) / LEARNING_RATE for name in old} for old, new in pairs]


def train(kind, model_path, *, lora=False, zero=None, limit=None, silent=(), rows=3, **settings):
    """Prompts whose numbers are in `silent` earn the same reward for every completion."""

    def reward(completion_ids, number, **_):
        return [0.5 if n in silent else sum(ids) % 7 / 3 for ids, n in zip(completion_ids, number, strict=True)]

    deepspeed = OmegaConf.to_container(OmegaConf.load(CONF / f"strategy/{zero or 'zero3'}.yaml").strategy.deepspeed)
    deepspeed["zero_allow_untested_optimizer"] = True
    deepspeed["zero_optimization"]["stage3_param_persistence_threshold"] = 0
    defaults = {
        "max_steps": STEPS,
        "per_device_train_batch_size": 2,
        "gradient_accumulation_steps": rows * GROUP // 2 // ranks.world_size(),
        "num_generations": GROUP,
        "max_completion_length": 8,
        "temperature": 0.7,
        "optim": "sgd",
        "learning_rate": LEARNING_RATE,
        "lr_scheduler_type": "constant",
        "max_grad_norm": 0.0,
        "shuffle_dataset": False,
        "activation_checkpointing": False,
        "disable_dropout": True,
        "deepspeed": copy.deepcopy(deepspeed) if zero else None,
    }
    with tempfile.TemporaryDirectory() as scratch:
        quiet = {"use_cpu": True, "bf16": False, "logging_steps": 1, "save_strategy": "no", "disable_tqdm": True}
        arguments = GRPOConfig(scratch, **quiet | defaults | settings)
        weights = Weights()
        trainer = kind(
            model=AutoModelForCausalLM.from_pretrained(model_path),
            args=arguments,
            processing_class=AutoTokenizer.from_pretrained(model_path),
            train_dataset=Dataset.from_dict({"prompt": prompts(rows), "number": range(rows), "row": range(rows)}),
            reward_funcs=reward,
            # A random B gives A a gradient, and the policy a distance from the reference.
            peft_config=LoraConfig(r=4, target_modules="all-linear", init_lora_weights=False) if lora else None,
            callbacks=[weights],
        )
        trainer.micro_batch_limit = limit or MicroBatchLimit(1024)
        trainer.engine = Decoder(runs.compose())
        trainer.rollouts = Rollouts(runs.compose(), arguments.device, None)
        trainer.reference_start = ReferenceStart(prompts(rows), trainer.processing_class)
        trainer.train()
    return trainer.state.log_history[:STEPS], weights.gradients()


def assert_same_training(model_path, **settings):
    """Returns our trainer's logs."""
    stock_logs, stock_gradients = train(Stock, model_path, **settings)
    logs, gradients = train(Shared, model_path, **settings)
    for expected, actual in zip(stock_logs, logs, strict=True):
        torch.testing.assert_close(actual["loss"], expected["loss"], rtol=1e-4, atol=2e-6)
    assert len(gradients) == STEPS
    for expected, actual in zip(stock_gradients, gradients, strict=True):
        largest = max(gradient.abs().max().item() for gradient in expected.values())
        assert largest > 1e-3, "the comparison would be empty"
        torch.testing.assert_close(actual, expected, rtol=0, atol=2e-5 * largest + 2e-6)
    return logs


def two_rank_cases(model_path, zero):
    cases = {
        # Three groups of four on two ranks: the middle group spans them.
        "spanning group": {"beta": 0.1, "limit": MicroBatchLimit(40)},
        "no signal on one rank": {"rows": 4, "silent": (2, 3), "loss_type": "grpo", "limit": MicroBatchLimit(30)},
        "lora, two iterations": {"lora": True, "beta": 0.1, "num_iterations": 2, "activation_checkpointing": True},
        "lora, no signal on one rank": {"lora": True, "rows": 2, "silent": (0,), "loss_type": "dr_grpo"},
    }
    for name, settings in cases.items():
        assert_same_training(model_path, zero=zero, **settings)
        print(f"rank {ranks.rank()} agrees: {name}", flush=True)


if __name__ == "__main__":
    zero = None if sys.argv[2] == "ddp" else sys.argv[2]
    join_ranks(bool(zero), datetime.timedelta(minutes=3))
    two_rank_cases(sys.argv[1], zero)
    ranks.barrier()
    os._exit(0)
