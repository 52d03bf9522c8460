"""Draws tokens. The random number for each row and position is fixed before the first pass.

A token is therefore decided by that number and the text before it, however many passes it took to get there.
"""

import math

import torch
import transformers
from torch import Tensor
from torch.nn.functional import pad
from transformers import LogitsProcessorList, StoppingCriteriaList

from grpo_recipes.engine.decoding.candidates import Candidates
from grpo_recipes.engine.decoding.completions import CONTEXT, UNKNOWN, Completions, Sizes
from grpo_recipes.engine.decoding.nodes import Nodes

_NEED_NO_TEXT = (
    transformers.TemperatureLogitsWarper,
    transformers.TopKLogitsWarper,
    transformers.TopPLogitsWarper,
    transformers.TopHLogitsWarper,
    transformers.MinPLogitsWarper,
    transformers.TypicalLogitsWarper,
    transformers.EpsilonLogitsWarper,
    transformers.EtaLogitsWarper,
    transformers.SuppressTokensLogitsProcessor,
    transformers.InfNanRemoveLogitsProcessor,
    transformers.LogitNormalization,
)
# It asks only which tokens have occurred.
_PENALTY = transformers.RepetitionPenaltyLogitsProcessor
_USUAL_ENDS = (transformers.MaxLengthCriteria, transformers.EosTokenCriteria)
_BLOCK_TOKENS = 256
_BELOW_ONE = 1 - 2**-40


def allows_drafts(processors: LogitsProcessorList, stopping: StoppingCriteriaList) -> bool:
    """Other settings count positions or keep state by row, and need all rows to advance one token at a time."""
    known = all(type(processor) in (*_NEED_NO_TEXT, _PENALTY) for processor in processors)
    return known and all(type(criterion) in _USUAL_ENDS for criterion in stopping)


class Sampler:
    """`prompts` are padded on the left. `uniforms` is [positions, rows], or None for greedy decoding."""

    # Whether every pass has tensors of the same shapes.
    keeps_its_shape = False

    def __init__(
        self, prompts: Tensor, processors: LogitsProcessorList, uniforms: Tensor | None, candidates: Candidates | None
    ) -> None:
        self._prompts, self._processors, self._uniforms = prompts, processors, uniforms
        self.candidates = candidates
        self.sound = torch.ones((), dtype=torch.bool, device=prompts.device)

    def draw(self, completions: Completions, nodes: Nodes, inputs: Tensor, time: Tensor, logits: Tensor) -> Tensor:
        """[groups, width, depth]: what each row draws after each of its inputs."""
        raise NotImplementedError

    def after_pass(self, completions: Completions) -> None:
        pass

    def _sample(self, completions: Completions, scores: Tensor, uniforms: Tensor, sources: Tensor) -> Tensor:
        """`sources` is [groups, width, depth], and says which of the scores each row draws from."""
        if not self.candidates:
            return self._invert(scores, uniforms)
        scores, tokens = self.candidates.likeliest(scores)
        self.candidates.record(completions, tokens[sources])
        return tokens.gather(1, self._invert(scores, uniforms))

    def _invert(self, scores: Tensor, uniforms: Tensor) -> Tensor:
        """The tokens at which the cumulative probabilities pass the uniform numbers."""
        # Only float64 can sum a vocabulary. It first finds a block of tokens, so it never holds all of them.
        size = math.gcd(scores.size(1), _BLOCK_TOKENS)
        blocks = scores.softmax(-1).unflatten(1, (-1, size))
        ends = pad(blocks.sum(-1).cumsum(-1, dtype=torch.float64), (1, 0))
        self.sound.logical_and_((ends[:, -1] > 0).all())
        target = uniforms * ends[:, -1:]
        block = (torch.searchsorted(ends, target, right=True) - 1).clamp(0, blocks.size(1) - 1)
        low, high = ends.gather(1, block), ends.gather(1, block + 1)
        share = ((target - low) / (high - low)).clamp(max=_BELOW_ONE)
        inside = blocks.gather(1, block[..., None].expand(-1, -1, size)).cumsum(-1, dtype=torch.float64)
        return block * size + (inside[..., :-1] <= share[..., None] * inside[..., -1:]).sum(-1)


class SamplerByNode(Sampler):
    """Applies the processors once for each node, whichever rows and position it stands for."""

    keeps_its_shape = True

    def __init__(
        self,
        prompts: Tensor,
        processors: LogitsProcessorList,
        uniforms: Tensor | None,
        candidates: Candidates | None,
        sizes: Sizes,
    ) -> None:
        more_rows = sizes.places - len(prompts)
        if uniforms is not None:
            uniforms = pad(uniforms, (0, more_rows, 0, sizes.positions - len(uniforms)))
        super().__init__(prompts, LogitsProcessorList(processors), uniforms, candidates)
        self._needs_text = False
        for place, processor in enumerate(processors):
            if type(processor) is _PENALTY:
                # It knows each row's padding, and is now given nodes. So the padding is hidden from it instead.
                lengths = processor.prompt_ignore_length
                if lengths is not None:
                    padding = torch.arange(prompts.size(1), device=prompts.device) < lengths[:, None]
                    self._prompts = prompts.masked_fill(padding, UNKNOWN)
                self._processors[place], self._needs_text = _PENALTY(processor.penalty), True
        self._prompts = pad(self._prompts, (sizes.prompt + 1 - prompts.size(1), 0), value=UNKNOWN)
        self._prompts = pad(self._prompts, (0, 0, 0, more_rows))

    def draw(self, completions: Completions, nodes: Nodes, inputs: Tensor, time: Tensor, logits: Tensor) -> Tensor:
        rows = completions.number[nodes.group]
        text = self._seen(completions, nodes, inputs, rows) if self._needs_text else rows[:, :0]
        # The likeliest token is the same in any precision, and the copy is large.
        scores = logits.float() if self._processors or self._uniforms is not None else logits
        for processor in self._processors:
            scores = processor(text, scores)
        if self._uniforms is None:
            return scores.argmax(-1)[nodes.of_row]
        uniforms = self._uniforms[time[:, None], rows]
        return self._sample(completions, scores, uniforms, nodes.of_row)[nodes.of_row, completions.members[:, None]]

    def _seen(self, completions: Completions, nodes: Nodes, inputs: Tensor, rows: Tensor) -> Tensor:
        """The tokens up to each node. All other places repeat the prompt's last."""
        prompts = self._prompts[rows[:, 0]]
        draft = inputs[nodes.group, nodes.member].masked_fill(completions.depths > nodes.depth[:, None], UNKNOWN)
        text = torch.cat([prompts, completions.text[nodes.group, nodes.member, CONTEXT:], draft], dim=1)
        return torch.where(text == UNKNOWN, prompts[:, -1:], text)


class SamplerInStep(Sampler):
    """Shows the processors and the stopping criteria every row, finished or not, as transformers' own loop does."""

    def __init__(
        self,
        prompts: Tensor,
        processors: LogitsProcessorList,
        uniforms: Tensor | None,
        candidates: Candidates | None,
        stopping: StoppingCriteriaList,
        padding: int,
    ) -> None:
        super().__init__(prompts, processors, uniforms, candidates)
        self._text, self._stopping, self._padding = prompts, stopping, padding

    def draw(self, completions: Completions, nodes: Nodes, inputs: Tensor, time: Tensor, logits: Tensor) -> Tensor:
        node_of_row = torch.where(nodes.computed, nodes.of_row, -1)
        source = completions.number.new_full((completions.rows + 1,), -1)
        source = source.scatter_(0, completions.number.flatten(), node_of_row.flatten())[:-1]
        scores = self._processors(self._text, logits[source].float())
        rows = completions.number.clamp(max=completions.rows - 1)[..., None]
        if self._uniforms is None:
            tokens = scores.argmax(-1)
        else:
            position = min(self._text.size(1) - self._prompts.size(1), len(self._uniforms) - 1)
            scores = scores.masked_fill(source[:, None] < 0, 0)
            tokens = self._sample(completions, scores, self._uniforms[position, :, None], rows)[:, 0]
        self._text = torch.cat([self._text, tokens.masked_fill(source < 0, self._padding)[:, None]], dim=1)
        return tokens[rows]

    def after_pass(self, completions: Completions) -> None:
        completions.end(self._stopping(self._text, None)[completions.number.clamp(max=completions.rows - 1)])
