"""A decoder's pass reads each row's last token and a draft, and keeps what the row would have drawn anyway."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from grpo_recipes.engine.decoding.cache import GroupCache
from grpo_recipes.engine.decoding.completions import Completions
from grpo_recipes.engine.decoding.drafts import Drafts
from grpo_recipes.engine.decoding.layout import PassLayout
from grpo_recipes.engine.decoding.nodes import choose_nodes
from grpo_recipes.engine.decoding.sampling import Sampler

# Gives the logits of these tokens at these positions.
Forward = Callable[[Tensor, Tensor, PassLayout], Tensor]


@dataclass(frozen=True)
class Writing:
    """All that a pass reads and changes. It changes tensors in place, so that a CUDA graph can repeat it."""

    cache: GroupCache
    completions: Completions
    drafts: Drafts | None
    sampler: Sampler

    def tensors(self) -> list[tuple[object, str, Tensor]]:
        """Each with its owner and its name there. The keys and values are not among them."""
        owners = filter(None, (self.cache, self.completions, self.drafts, self.sampler, self.sampler.candidates))
        return [(owner, name, v) for owner in owners for name, v in vars(owner).items() if isinstance(v, Tensor)]


def one_pass(writing: Writing, forward: Forward, fixed_shape: bool) -> tuple[Tensor, Tensor]:
    """Returns the tokens that were computed, and their logits."""
    completions, drafts, sampler = writing.completions, writing.drafts, writing.sampler
    tails = completions.tails()
    inputs, chances = tails[..., -1:], torch.ones(1, device=tails.device)
    if drafts:
        draft = drafts.propose(completions, tails)
        inputs, chances = torch.cat([inputs, completions.of_leader(draft.tokens)[..., :-1]], dim=-1), draft.chances
    nodes = choose_nodes(completions, completions.worth(inputs, chances), fixed_shape)
    time = completions.length[nodes.group, nodes.member] + nodes.depth
    layout = writing.cache.layout(completions, nodes, time, fixed_shape)
    # A node that only fills the shape may belong to a row that is full, and must stay within the model's positions.
    positions = (completions.prompt_length[nodes.group] - 1 + time) * completions.live[nodes.group, nodes.member]
    tokens = inputs[nodes.group, nodes.member, nodes.depth][None]
    logits = forward(tokens, positions[None], layout)[0]
    drawn = sampler.draw(completions, nodes, inputs, time, logits)
    taken = completions.accept(inputs, nodes.computed, drawn)
    sampler.after_pass(completions)
    if drafts:
        drafts.learn(draft, drawn, taken)
    return tokens, logits
