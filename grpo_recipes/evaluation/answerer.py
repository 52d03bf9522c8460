"""Lets a model answer rows outside of training: with one completion each, or with a whole episode."""

import zlib
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from transformers import GenerationConfig
from trl import GRPOConfig

from grpo_recipes.chat.prompts import decode_completion, encode_prompts
from grpo_recipes.core.example import Example, RenderedExample
from grpo_recipes.engine.choice import engine_of
from grpo_recipes.engine.decoding.generate import GREEDY, Generator
from grpo_recipes.engine.episodes import EpisodeRunner, Turn
from grpo_recipes.engine.loading import mixed_precision
from grpo_recipes.engine.sharing.decision import decide_from_shapes
from grpo_recipes.engine.sharing.log_probs import states_of
from grpo_recipes.engine.sharing.prefix_cache import NO_PREFIX, PrefixCache
from grpo_recipes.engine.sharing.tree import MicroBatchLimit, common_to_all
from grpo_recipes.evaluation.evaluator import Completion
from grpo_recipes.run.run import Run

_SAMPLING = ("temperature", "top_p", "top_k", "min_p", "repetition_penalty")


class ModelAnswerer:
    """A model in this process. Its prompts build on the `prefix`, and `render` has made them if they are unusual."""

    def __init__(
        self,
        run: Run,
        model: Any,
        tokenizer: Any,
        limit: MicroBatchLimit | None,
        prefix: PrefixCache = NO_PREFIX,
        render: Callable[[Example], str] | None = None,
    ) -> None:
        self._run = run
        self._model = model
        self._tokenizer = tokenizer
        self._limit = limit
        self._prefix = prefix
        self._stops = model.generation_config.eos_token_id
        self._episodes = EpisodeRunner(run, tokenizer, self._stops, render) if run.tools.use else None

    def after_examples(self, rows: Sequence[RenderedExample], render: Callable[[Example], str]) -> "ModelAnswerer":
        """The same model for rows that `render` has put after examples. What they all begin with is computed once."""
        run, model = self._run, self._model
        prompts = self._encode(rows)
        longest = max(map(len, prompts))
        # The examples may take the prompts beyond a sliding window.
        may_decline = run.model_copy(update={"share_prompts": "auto"})
        if not (self._limit and decide_from_shapes(may_decline, model.config, longest, longest).enabled):
            return ModelAnswerer(run, model, self._tokenizer, None, render=render)
        beginnings = [np.array(prompt[:-1], np.int64) for prompt in prompts]
        shared = beginnings[0][: common_to_all(beginnings)]
        with torch.no_grad(), mixed_precision(run):
            prefix = states_of(model, model, [shared])
        return ModelAnswerer(run, model, self._tokenizer, self._limit, prefix, render)

    def prompt_lengths(self, rows: Sequence[RenderedExample]) -> list[int]:
        return [len(prompt) for prompt in self._encode(rows)]

    def complete(self, rows: Sequence[RenderedExample]) -> list[Completion]:
        return self._answer(rows, GREEDY)

    def sample(self, rows: Sequence[RenderedExample]) -> list[Completion]:
        run = self._run
        options = {name: run.trainer.get(name, getattr(GRPOConfig, name)) for name in _SAMPLING} | {"do_sample": True}
        # Another engine's options mean nothing to transformers.
        if engine_of(run).uses_trained_model:
            options |= run.trainer.get("generation_kwargs") or {}
        device = self._model.device
        with torch.random.fork_rng([] if device.type == "cpu" else [device]):
            torch.manual_seed(zlib.crc32(f"{run.seed}:{rows[0].example.id}".encode(errors="replace")))
            return self._answer(rows, options)

    def _answer(self, rows: Sequence[RenderedExample], options: dict[str, Any]) -> list[Completion]:
        options = options | {"eos_token_id": self._stops, "pad_token_id": self._tokenizer.pad_token_id}
        # It is given no gold answer to draft from.
        generator = Generator(
            self._limit, self._run.decoding.draft_tokens, prefix=self._prefix, remembers=bool(self._episodes)
        )

        def reply(contexts: list[list[int]], room: int) -> list[list[int]]:
            config = GenerationConfig(**options | {"max_new_tokens": room, "disable_compile": True})
            with mixed_precision(self._run):
                return generator.generate(self._model, contexts, config)

        def turn(contexts: list[list[int]], room: int) -> Turn:
            return Turn.measure(lambda: (reply(contexts, room), None, None))

        if self._episodes:
            rollouts = self._episodes.roll_out(rows, self._encode(rows), turn)
            return [Completion(rollout.episode, rollout.dialogue.ending == "length_limit") for rollout in rollouts]
        return [
            Completion(decode_completion(self._tokenizer, row.prompt, ids, self._stops), ids[-1] not in self._stops)
            for row, ids in zip(rows, reply(self._encode(rows), self._run.max_completion_tokens), strict=True)
        ]

    def _encode(self, rows: Sequence[RenderedExample]) -> list[list[int]]:
        return encode_prompts(self._tokenizer, [row.prompt for row in rows])
