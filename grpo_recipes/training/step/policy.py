"""The model that is being trained, as a sampler sees it: something that continues tokens."""

import functools
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from typing import Protocol

from grpo_recipes.engine.base import Engine
from grpo_recipes.engine.decoding.generate import Generator, needs_own_loop
from grpo_recipes.engine.decoding.passes import ExactPasses
from grpo_recipes.engine.episodes import Sampled
from grpo_recipes.engine.sharing.prefix_cache import NO_PREFIX, PrefixCache
from grpo_recipes.engine.sharing.prompt_graph import PromptGraph, compute_prompt_graph
from grpo_recipes.engine.sharing.tree import MicroBatchLimit
from grpo_recipes.training.gold import GoldAnswers
from grpo_recipes.training.resumable import ResumableTrainer
from grpo_recipes.training.step.metrics import StepMetrics
from grpo_recipes.training.step.update import cuts_freely


class Generate(Protocol):
    def __call__(self, contexts: list[list[int]], room: int | None = None) -> Sampled:
        """Without `room`, these are whole groups' prompts. A later turn has room for so many tokens."""


@dataclass(frozen=True)
class Generation:
    """How a run samples. All but `engine` is for our own decoder, which takes the `gold` answers as drafts."""

    engine: Engine
    passes: ExactPasses
    draft_tokens: int
    gold: GoldAnswers | None
    has_turns: bool
    candidates: int | None = None

    def decoder(self, rows: Sequence[int], limit: MicroBatchLimit | None, prefix: PrefixCache) -> Generator:
        expected = []
        if self.gold and self.draft_tokens:
            expected = list(filter(None, map(self.gold.expected, dict.fromkeys(rows))))
        return Generator(
            limit, self.draft_tokens, expected=expected, prefix=prefix, remembers=self.has_turns, passes=self.passes
        )


class Policy:
    """It lasts for one step's sampling. `prompt_graph` are the prompts whose computation the update can build on."""

    def __init__(self, trainer: ResumableTrainer, generation: Generation, metrics: StepMetrics) -> None:
        self.prompt_graph: PromptGraph | None = None
        self.stops: list[int] = [*trainer.eos_token_ids, trainer.processing_class.pad_token_id]
        self._trainer = trainer
        self._generation = generation
        self._metrics = metrics

    def begin(self, rows: Sequence[int], prompts: list[list[int]]) -> Generate:
        """What samples all turns of these training rows. What it keeps from turn to turn is freed with it."""
        if not self._decodes_itself():
            return functools.partial(self._generate, None)
        with self._metrics.timing("generation"):
            self.prompt_graph = self.prompt_graph or self._compute_prompt_graph(prompts)
        prefix = self.prompt_graph.detached if self.prompt_graph else NO_PREFIX
        return functools.partial(self._generate, self._generation.decoder(rows, self._trainer.generation_limit, prefix))

    def _generate(self, decoder: Generator | None, contexts: list[list[int]], room: int | None = None) -> Sampled:
        trainer, engine = self._trainer, self._generation.engine
        shortened = engine.shortened(trainer, room) if room else nullcontext()
        with self._metrics.timing("generation"), shortened, engine.sampling(trainer):
            if decoder is None:
                return trainer._generate_single_turn(contexts, None, {}, 1 if room else trainer.num_generations)
            with trainer.model_for_generation() as model:
                config = trainer.generation_config
                tokens, candidates = decoder.sample(model, contexts, config, self._generation.candidates)
                return tokens, None, candidates

    def _decodes_itself(self) -> bool:
        trainer = self._trainer
        if not self._generation.engine.uses_trained_model or trainer.use_transformers_continuous_batching:
            return False
        return bool(trainer.generation_limit) and not needs_own_loop(trainer.generation_config)

    def _compute_prompt_graph(self, prompts: list[list[int]]) -> PromptGraph | None:
        trainer = self._trainer
        model = trainer.transformers_model(trainer.model)
        # ZeRO-3 would exchange the whole model three more times for the prompts' own graph.
        if trainer.shards_weights:
            return None
        # Reentrant checkpointing records no graph inside a layer, where the keys and values are.
        options = trainer.args.activation_checkpointing_kwargs
        if model.is_activation_checkpointing and options and options.get("use_reentrant") is not False:
            return None
        if not (trainer.micro_batch_limit and trainer.args.disable_dropout and cuts_freely(trainer)):
            return None
        with trainer.accelerator.autocast():
            return compute_prompt_graph(model, prompts, trainer.micro_batch_limit, trainer.is_deepspeed_enabled)
