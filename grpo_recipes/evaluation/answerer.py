"""Lets a model answer rows outside of training: with one completion each, or with a whole episode."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Protocol

from transformers import GenerationConfig

from grpo_recipes.core.example import RenderedExample
from grpo_recipes.data.prompts import decode_completion, encode_prompts
from grpo_recipes.engine.episodes import EpisodeRunner, Turn
from grpo_recipes.engine.sharing.generate import generate
from grpo_recipes.engine.sharing.tree import MicroBatchLimit
from grpo_recipes.run.run import Run

# Everything that could bend a greedy answer is set, or the model's own defaults would fill it in.
_GREEDY = {"do_sample": False, "num_beams": 1, "repetition_penalty": 1.0, "no_repeat_ngram_size": 0}


@dataclass(frozen=True)
class Completion:
    """With live tools, `text` is an `Episode`."""

    text: str
    was_cut: bool


class Answerer(Protocol):
    """All that evaluation needs of a model, wherever that runs."""

    def prompt_lengths(self, rows: Sequence[RenderedExample]) -> list[int]:
        """Rows of similar length are answered together."""

    def complete(self, rows: Sequence[RenderedExample]) -> list[Completion]: ...


class ModelAnswerer:
    """A model in this process. It answers greedily, unless `sampling` has other fields of `GenerationConfig`."""

    def __init__(
        self,
        run: Run,
        model: Any,
        tokenizer: Any,
        limit: MicroBatchLimit | None,
        sampling: dict[str, Any] | None = None,
    ) -> None:
        self._run, self._model, self._tokenizer, self._limit = run, model, tokenizer, limit
        self._stops = model.generation_config.eos_token_id
        self._options = (sampling or _GREEDY) | {"eos_token_id": self._stops, "pad_token_id": tokenizer.pad_token_id}
        self._episodes = EpisodeRunner(run, tokenizer, self._stops) if run.tools.use else None

    def prompt_lengths(self, rows: Sequence[RenderedExample]) -> list[int]:
        return [len(prompt) for prompt in self._encode(rows)]

    def complete(self, rows: Sequence[RenderedExample]) -> list[Completion]:
        if self._episodes:
            rollouts = self._episodes.roll_out(rows, self._encode(rows), self._turn)
            return [Completion(rollout.episode, rollout.ending == "length_limit") for rollout in rollouts]
        replies = self._generate(self._encode(rows), self._run.max_completion_tokens)
        return [
            Completion(decode_completion(self._tokenizer, row.prompt, ids, self._stops), ids[-1] not in self._stops)
            for row, ids in zip(rows, replies, strict=True)
        ]

    def _encode(self, rows: Sequence[RenderedExample]) -> list[list[int]]:
        return encode_prompts(self._tokenizer, [row.prompt for row in rows])

    def _generate(self, contexts: list[list[int]], room: int) -> list[list[int]]:
        config = GenerationConfig(**self._options | {"max_new_tokens": room}, disable_compile=True)
        return generate(self._model, contexts, config, self._limit)

    def _turn(self, contexts: list[list[int]], room: int) -> Turn:
        return Turn.measure(lambda: (self._generate(contexts, room), None, None))
