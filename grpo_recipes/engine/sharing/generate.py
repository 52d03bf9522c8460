"""Generation for training and evaluation. With a limit, each distinct prompt is computed once."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence
from transformers import GenerationConfig, LogitsProcessorList, PreTrainedModel, StoppingCriteriaList

from grpo_recipes.engine.sharing.attention import layout_attention
from grpo_recipes.engine.sharing.cache import GroupCache, PrefillLayout
from grpo_recipes.engine.sharing.packed_weights import packed_linears
from grpo_recipes.engine.sharing.tree import MicroBatchLimit, build_tree, cut_into_micro_batches

# Each of these needs transformers' own decoding loop or cache.
_OWN_LOOP = ("guidance_scale", "penalty_alpha", "dola_layers", "prompt_lookup_num_tokens", "cache_implementation")


def needs_own_loop(config: GenerationConfig) -> bool:
    return (config.num_beams or 1) > 1 or any(getattr(config, name, None) for name in _OWN_LOOP)


@torch.no_grad()
def generate(
    model: PreTrainedModel, prompts: Sequence[Sequence[int]], config: GenerationConfig, limit: MicroBatchLimit | None
) -> list[list[int]]:
    """Each prompt's completion, with its stop token. transformers builds the logits processors in either case."""
    rows = [torch.tensor(prompt) for prompt in prompts]
    input_ids = pad_sequence(rows, True, config.pad_token_id, "left").to(model.device)
    attention_mask = pad_sequence([torch.ones_like(row) for row in rows], True, 0, "left").to(model.device)

    def shared_loop(
        model: PreTrainedModel,
        input_ids: Tensor,
        logits_processor: LogitsProcessorList,
        stopping_criteria: StoppingCriteriaList,
        generation_config: GenerationConfig,
        **_: object,
    ) -> Tensor:
        assert limit
        with packed_linears(model) as all_packed, layout_attention(model, onednn=not all_packed):
            decoder = _Decoder(model, prompts, limit)
            return _sample(decoder, input_ids, logits_processor, stopping_criteria, generation_config)

    output = model.generate(
        input_ids=input_ids,
        attention_mask=attention_mask,
        generation_config=config,
        custom_generate=shared_loop if limit else None,
    )
    stops = set(np.atleast_1d(config.eos_token_id).tolist())
    completions = output[:, input_ids.size(1) :].tolist()
    return [row[: next((i + 1 for i, token in enumerate(row) if token in stops), None)] for row in completions]


class _Decoder:
    """Holds next-token `logits` for every row, and computes only the rows that are unfinished."""

    def __init__(self, model: PreTrainedModel, prompts: Sequence[Sequence[int]], limit: MicroBatchLimit) -> None:
        # Calling the module would run a hook of ZeRO-3's that waits for the other ranks, whose pace differs.
        self._forward = model.forward
        numbers: dict[tuple[int, ...], int] = {}
        group_of_row = [numbers.setdefault(tuple(prompt), len(numbers)) for prompt in prompts]
        distinct = [np.array(prompt, np.int64) for prompt in numbers]
        self._cache = GroupCache(group_of_row, [len(prompt) for prompt in distinct], model.device)
        self._prompt_lengths = torch.tensor([len(prompt) for prompt in prompts], device=model.device)
        first_logits: dict[int, Tensor] = {}
        for groups in cut_into_micro_batches(distinct, distinct, MicroBatchLimit(limit.tokens)):
            layout = PrefillLayout(build_tree([distinct[group] for group in groups]), groups, self._cache, model.device)
            logits = self._forward(**layout.inputs, prompt_layout=layout, logits_to_keep=layout.last_nodes).logits[0]
            first_logits.update(zip(groups, logits, strict=True))
        self.logits = torch.stack([first_logits[group] for group in group_of_row]).float()

    def advance(self, tokens: Tensor, finished: list[bool]) -> None:
        cache = self._cache
        if newly_finished := {row for row in cache.rows if finished[row]}:
            cache.drop(newly_finished)
        live = torch.tensor(cache.rows, device=tokens.device)
        positions = self._prompt_lengths[live, None] + cache.length
        output = self._forward(
            input_ids=tokens[live, None], position_ids=positions, use_cache=False, prompt_layout=cache
        )
        cache.length += 1
        # A processor may have written into the old logits, and finished rows need only valid ones.
        self.logits.zero_().index_copy_(0, live, output.logits[:, -1].float())


def _sample(
    decoder: _Decoder,
    input_ids: Tensor,
    processors: LogitsProcessorList,
    stopping: StoppingCriteriaList,
    config: GenerationConfig,
) -> Tensor:
    """The processors see every row, finished or not, because some keep state by row."""
    finished = torch.zeros(len(input_ids), dtype=torch.bool, device=input_ids.device)
    while True:
        scores = processors(input_ids, decoder.logits)
        tokens = _draw(scores.softmax(-1)) if config.do_sample else scores.argmax(-1)
        tokens = tokens.masked_fill(finished, config.pad_token_id)
        input_ids = torch.cat([input_ids, tokens[:, None]], dim=1)
        finished |= stopping(input_ids, None)
        if all(flags := finished.tolist()):
            return input_ids
        decoder.advance(tokens, flags)


def _draw(probabilities: Tensor) -> Tensor:
    """On a CPU, `multinomial` makes a random number for every word of the vocabulary, on one thread."""
    if probabilities.device.type != "cpu":
        return torch.multinomial(probabilities, 1)[:, 0]
    cumulative = probabilities.cumsum(-1, dtype=torch.float64)
    totals = cumulative[:, -1:]
    if not totals.isfinite().all():
        raise RuntimeError("the model gave non-finite probabilities while sampling")
    return torch.searchsorted(cumulative, torch.rand_like(totals) * totals, right=True)[:, 0]
