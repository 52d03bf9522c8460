"""Lets a model answer rows outside of training: with one completion each, or with a whole episode."""

from collections.abc import Sequence
from typing import Any

from transformers import GenerationConfig

from grpo_recipes.core.example import RenderedExample
from grpo_recipes.data.prompts import decode_completion, encode_prompts
from grpo_recipes.engine.episodes import EpisodeRunner, Turn
from grpo_recipes.engine.sharing.generate import generate
from grpo_recipes.engine.sharing.tree import MicroBatchLimit
from grpo_recipes.run.run import Run


def complete(
    run: Run,
    model: Any,
    tokenizer: Any,
    rows: Sequence[RenderedExample],
    sampling: dict[str, Any],
    limit: MicroBatchLimit | None,
) -> list[tuple[str, bool]]:
    """Each row's text or episode, and whether it was cut off."""
    stops, prompts = model.generation_config.eos_token_id, encode_prompts(tokenizer, [row.prompt for row in rows])

    def continuations(contexts: list[list[int]], room: int) -> list[list[int]]:
        ours = {"max_new_tokens": room, "eos_token_id": stops, "pad_token_id": tokenizer.pad_token_id}
        return generate(model, contexts, GenerationConfig(**sampling | ours, disable_compile=True), limit)

    def turn(contexts: list[list[int]], room: int) -> Turn:
        return Turn.measure(lambda: (continuations(contexts, room), None, None))

    if run.tools.use:
        rollouts = EpisodeRunner(run, tokenizer, stops).roll_out(rows, prompts, turn)
        return [(rollout.episode, rollout.ending == "length_limit") for rollout in rollouts]
    pairs = zip(rows, continuations(prompts, run.max_completion_tokens), strict=True)
    return [(decode_completion(tokenizer, row.prompt, ids, stops), ids[-1] not in stops) for row, ids in pairs]
