"""Runs stock `GRPOTrainer` and ours on the same completions, and compares loss and gradients.

As a program on two ranks, it does so there: `-m tests.support.gradients MODEL ddp|zero2|zero3`.
"""

import copy
import datetime
import os
import random
import sys
import tempfile
from types import SimpleNamespace

import pytest
import torch
from datasets import Dataset
from omegaconf import OmegaConf
from peft import LoraConfig
from transformers import AutoModelForCausalLM, AutoTokenizer, TrainerCallback
from trl import GRPOConfig, GRPOTrainer

from grpo_recipes import Example, Verdict
from grpo_recipes.config.compose import CONF
from grpo_recipes.core.example import RenderedExample
from grpo_recipes.engine.decoder import Decoder
from grpo_recipes.engine.decoding.passes import passes_for
from grpo_recipes.engine.episodes import EpisodeRunner
from grpo_recipes.engine.sharing.tree import MicroBatchLimit
from grpo_recipes.rewards.scorer import Score
from grpo_recipes.system import ranks
from grpo_recipes.training.grpo_trainer import GrpoTrainer
from grpo_recipes.training.step.objectives import Normalization, grpo
from grpo_recipes.training.step.policy import Generation
from grpo_recipes.training.step.reference import Reference
from grpo_recipes.training.step.rollouts import Episodes, Replies
from grpo_recipes.training.step.sampler import Sampler
from grpo_recipes.training.step.update import Update
from grpo_recipes.worker.process import join_ranks
from tests.support import runs, warm_up
from tests.support.models import WORDS

warm_up.libraries()

GROUP, STEPS, LEARNING_RATE = 4, 2, 0.05
# The word that is a call, in the models of `write_caller`.
CALL = 7
WEIGHTS = [1.0, 0.3]
# We compute these ourselves, under TRL's names.
_OUR_METRICS = ("reward", "completions/", "num_tokens", "frac_reward_zero_std", "epoch")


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


def fixed_completions(prompt_ids):
    first = ranks.rank() * len(prompt_ids)
    return [completion(ids, first + row) for row, ids in enumerate(prompt_ids)]


def scripted_turns(contexts):
    """Episodes of one to three turns."""
    replies = ([CALL, 0], [6, CALL, 0], [CALL, CALL, 0], [6, 2, 0])
    return [[6, 0] if ids.count(CALL) > 1 else replies[n % GROUP].copy() for n, ids in enumerate(contexts)]


class Stock(GRPOTrainer):
    def __init__(self, texts, rewards, limit, **options):
        def function_for(name):
            def function(completion_ids, row, **_):
                return [rewards[name](number, ids) for number, ids in zip(row, completion_ids, strict=True)]

            function.__name__ = name
            return function

        options["args"].reward_weights = WEIGHTS[: len(rewards)]
        rows = Dataset.from_dict({"prompt": texts, "row": range(len(texts))})
        super().__init__(train_dataset=rows, reward_funcs=list(map(function_for, rewards)), **options)

    def _generate_single_turn(self, prompt_ids, *_, **__):
        return fixed_completions(prompt_ids), None, None


def ours(replies=None, with_tool=False, shares=True, objective=grpo):
    """Makes our trainer. `replies` gives the completions in place of the model."""

    class Scripted(Generation):
        def decoder(self, *_):
            return SimpleNamespace(sample=lambda model, contexts, *_: (replies(contexts), None))

    def build(texts, rewards, limit, **options):
        def score(items, state, metrics):
            terms = [{name: reward(row, ids) for name, reward in rewards.items()} for row, _, ids in items]
            return [Score(None, each, Verdict(False)) for each in terms]

        args, tokenizer = options["args"], options["processing_class"]
        rows = [RenderedExample(Example(str(n), []), text) for n, text in enumerate(texts)]
        rollouts = Replies(rows, tokenizer, [0])
        if with_tool:
            run = runs.compose("tools=look", "trainer.max_completion_length=30")
            rollouts = Episodes(rows, tokenizer, EpisodeRunner(run, tokenizer, [0]))
        weights = dict(zip(rewards, WEIGHTS, strict=False))
        normalization = Normalization(list(weights.values()), args.scale_rewards, args.multi_objective_aggregation)
        run, kind = runs.compose(), Scripted if replies else Generation
        trainer = GrpoTrainer(
            generation=kind(Decoder(run), passes_for(args.device), run.decoding.draft_tokens, None, False),
            sampler=Sampler(args, len(rows), rollouts, SimpleNamespace(score=score), weights),
            objective=lambda groups: objective(groups, normalization),
            update=Update(Reference(texts, tokenizer), gold=None, rows_per_pass=2),
            **options,
        )
        trainer.micro_batch_limit = limit if shares else None
        if replies:
            trainer._generate_single_turn = lambda contexts, *_: (replies(contexts), None, None)
        return trainer

    return build


Shared = ours(fixed_completions)


def episodes(shares):
    """Scripted episodes, with the real tool in between."""
    return ours(scripted_turns, with_tool=True, shares=shares)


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


def train(kind, model_path, *, lora=False, zero=None, limit=None, silent=(), rows=3, more_rewards=None, **settings):
    """Prompts whose numbers are in `silent` earn the same reward for every completion."""
    rewards = {"first": lambda row, ids: 0.5 if row in silent else sum(ids) % 7 / 3, **(more_rewards or {})}
    deepspeed = OmegaConf.to_container(OmegaConf.load(CONF / f"strategy/{zero or 'zero3'}.yaml").strategy.deepspeed)
    deepspeed["zero_allow_untested_optimizer"] = True
    # So small a model would otherwise never let go of the weights that it has gathered.
    deepspeed["zero_optimization"] |= {"stage3_param_persistence_threshold": 0, "stage3_max_reuse_distance": 0}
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
            prompts(rows),
            rewards,
            limit or MicroBatchLimit(1024),
            model=AutoModelForCausalLM.from_pretrained(model_path),
            args=arguments,
            processing_class=AutoTokenizer.from_pretrained(model_path),
            # A random B gives A a gradient, and the policy a distance from the reference.
            peft_config=LoraConfig(r=4, target_modules="all-linear", init_lora_weights=False) if lora else None,
            callbacks=[weights],
        )
        trainer.train()
    return trainer.state.log_history[: arguments.max_steps], weights.gradients()


def assert_same_training(model_path, kind=Shared, **settings):
    """Returns our trainer's logs."""
    stock_logs, stock_gradients = train(Stock, model_path, **settings)
    logs, gradients = train(kind, model_path, **settings)
    for expected, actual in zip(stock_logs, logs, strict=True):
        torch.testing.assert_close(actual["loss"], expected["loss"], rtol=1e-4, atol=2e-6)
        figures = {name: value for name, value in expected.items() if name.startswith(_OUR_METRICS)}
        assert {name: actual[name] for name in figures} == pytest.approx(figures, rel=1e-6)
    assert len(gradients) == settings.get("max_steps", STEPS)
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
        "checkpointing, three steps": {"activation_checkpointing": True, "max_steps": 3},
        # The second rank has the longer prompts, which leave less room beside their graph, or do not fit at all.
        "more passes on one rank's prompts": {"rows": 2, "limit": MicroBatchLimit(28)},
        "one rank's prompt is too long to hold": {"rows": 2, "limit": MicroBatchLimit(16)},
        "only one rank needs its prompts' graph": {"rows": 4, "silent": (0,), "activation_checkpointing": True},
    }
    for name, settings in cases.items():
        assert_same_training(model_path, zero=zero, **settings)
        print(f"rank {ranks.rank()} agrees: {name}", flush=True)
    if zero != "zero3":
        once, twice = (
            train(ours(), model_path, zero=zero, disable_dropout=held, max_steps=1) for held in (True, False)
        )
        assert once[0][0]["computed_tokens"] < twice[0][0]["computed_tokens"]
        torch.testing.assert_close(once[1], twice[1], rtol=0, atol=1e-5)


if __name__ == "__main__":
    zero = None if sys.argv[2] == "ddp" else sys.argv[2]
    join_ranks(bool(zero), datetime.timedelta(minutes=3))
    two_rank_cases(sys.argv[1], zero)
    ranks.barrier()
    os._exit(0)
