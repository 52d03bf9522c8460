"""Generates for training and evaluation. transformers builds the logits processors, so settings keep their meaning."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext

import numpy as np
import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence
from transformers import GenerationConfig, LogitsProcessorList, PreTrainedModel, StoppingCriteriaList

from grpo_recipes.config.schema import Decoding
from grpo_recipes.engine.decoding.candidates import Candidates
from grpo_recipes.engine.decoding.drafts import Expected
from grpo_recipes.engine.decoding.lean_layers import LeanLayers
from grpo_recipes.engine.decoding.loop import Loop
from grpo_recipes.engine.decoding.passes import ExactPasses, passes_for
from grpo_recipes.engine.decoding.sampling import Sampler, SamplerByNode, SamplerInStep, allows_drafts
from grpo_recipes.engine.sharing.attention import layout_attention
from grpo_recipes.engine.sharing.prefix_cache import NO_PREFIX, PrefixCache
from grpo_recipes.engine.sharing.tree import MicroBatchLimit

# Everything that could bend a greedy answer is set, or the model's own defaults would fill it in.
GREEDY = {"do_sample": False, "num_beams": 1, "repetition_penalty": 1.0, "no_repeat_ngram_size": 0}
# Each of these needs transformers' own decoding loop or cache.
_OWN_LOOP = ("guidance_scale", "penalty_alpha", "dola_layers", "prompt_lookup_num_tokens", "cache_implementation")

# Each prompt's completion, and for each of its tokens the candidates among which it was drawn.
Drawn = tuple[list[list[int]], list[list[list[int]]] | None]


def needs_own_loop(config: GenerationConfig) -> bool:
    return (config.num_beams or 1) > 1 or any(getattr(config, name, None) for name in _OWN_LOOP)


class Generator:
    """Generates for as long as a model's weights stay the same. With no limit, it leaves that to transformers.

    `prefix` is what the first call can build on. With `remembers`, each call builds on the one before.
    """

    def __init__(
        self,
        limit: MicroBatchLimit | None,
        draft_tokens: int = Decoding().draft_tokens,
        *,
        expected: Expected = (),
        prefix: PrefixCache = NO_PREFIX,
        remembers: bool = False,
        passes: ExactPasses | None = None,
    ) -> None:
        self._limit, self._draft_tokens, self._expected, self._passes = limit, draft_tokens, expected, passes
        self._prefix, self._remembers, self._layers = prefix, remembers, LeanLayers()

    def generate(
        self, model: PreTrainedModel, prompts: Sequence[Sequence[int]], config: GenerationConfig
    ) -> list[list[int]]:
        """Each prompt's completion, with its stop token."""
        return self.sample(model, prompts, config, None)[0]

    @torch.no_grad()
    def sample(
        self, model: PreTrainedModel, prompts: Sequence[Sequence[int]], config: GenerationConfig, candidates: int | None
    ) -> Drawn:
        """Our own loop draws each token among at most so many `candidates`, and says which they were."""
        rows = [torch.tensor(prompt) for prompt in prompts]
        input_ids = pad_sequence(rows, True, config.pad_token_id, "left").to(model.device)
        attention_mask = pad_sequence([torch.ones_like(row) for row in rows], True, 0, "left").to(model.device)
        inputs = {"input_ids": input_ids, "attention_mask": attention_mask, "generation_config": config}

        def own_loop(
            model: PreTrainedModel,
            input_ids: Tensor,
            logits_processor: LogitsProcessorList,
            stopping_criteria: StoppingCriteriaList,
            generation_config: GenerationConfig,
            **_: object,
        ) -> Drawn:
            return self._decode(
                model, prompts, input_ids, logits_processor, stopping_criteria, generation_config, candidates
            )

        if self._limit and not needs_own_loop(config):
            return model.generate(**inputs, custom_generate=own_loop)
        stops, completions = _stops(config), model.generate(**inputs)[:, input_ids.size(1) :].tolist()
        ends = [next((i + 1 for i, token in enumerate(row) if token in stops), None) for row in completions]
        return [row[:end] for row, end in zip(completions, ends, strict=True)], None

    def _decode(
        self,
        model: PreTrainedModel,
        prompts: Sequence[Sequence[int]],
        padded: Tensor,
        processors: LogitsProcessorList,
        stopping: StoppingCriteriaList,
        config: GenerationConfig,
        most_candidates: int | None,
    ) -> Drawn:
        assert self._limit
        room, passes = config.max_length - padded.size(1), self._passes or passes_for(model.device)
        # The generator is put back afterwards, and moved on as if it had given only the numbers that were used.
        with torch.random.fork_rng([]):
            uniforms = _uniforms(room, len(prompts)).to(model.device) if config.do_sample else None
        drafts = allows_drafts(processors, stopping)
        depth = min(1 + self._draft_tokens, room) if drafts else 1
        loop = Loop(model, prompts, room, depth, _stops(config), self._expected, passes)
        candidates = None
        if most_candidates and config.do_sample:
            candidates = Candidates(most_candidates, loop.sizes, model.device)
        sampler: Sampler
        if drafts:
            sampler = SamplerByNode(padded, processors, uniforms, candidates, loop.sizes)
        else:
            sampler = SamplerInStep(padded, processors, uniforms, candidates, stopping, config.pad_token_id)
        with self._lean(model, passes):
            loop.read_prompts(self._prefix, self._limit)
            self._prefix = NO_PREFIX
            written = loop.run(sampler)
        if self._remembers:
            self._prefix = loop.cache.as_prefix(written)
        if config.do_sample:
            _uniforms(max(map(len, written.values())), len(prompts))
        completions = [written[row] for row in range(len(prompts))]
        return completions, candidates.of(completions) if candidates else None

    @contextmanager
    def _lean(self, model: PreTrainedModel, passes: ExactPasses) -> Iterator[None]:
        """A compiler makes better layers of its own, and would take ours for a new model at every step."""
        with (
            self._layers.applied(model) if passes.adapts else nullcontext(True) as all_packed,
            layout_attention(model, lean=not all_packed),
        ):
            yield


def _stops(config: GenerationConfig) -> list[int]:
    return [] if config.eos_token_id is None else np.atleast_1d(config.eos_token_id).tolist()


def _uniforms(positions: int, rows: int) -> Tensor:
    """They come from the CPU's generator on every device."""
    return torch.rand(positions, rows, dtype=torch.float64)
