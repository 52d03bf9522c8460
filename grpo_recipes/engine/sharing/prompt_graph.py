"""Computes a step's prompts once, with their graph, for both generation and the update."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor
from transformers import PreTrainedModel

from grpo_recipes.engine.shape import PROMPTS_SHARE
from grpo_recipes.engine.sharing.log_probs import states_of
from grpo_recipes.engine.sharing.prefix_cache import PrefixCache
from grpo_recipes.engine.sharing.tree import MicroBatchLimit, Tokens, cut_into_micro_batches
from grpo_recipes.system import ranks


class PromptGraph:
    """Several passes may build on the prompts, and only the last one's backward pass goes through their graph.

    With `in_step`, all ranks have one and go through it in the same pass. ZeRO needs that, since it exchanges the
    gradients in the order in which they are ready.
    """

    def __init__(self, attached: PrefixCache, in_step: bool) -> None:
        self._attached, self.in_step = attached, in_step
        self.detached = attached.with_states(
            {layer: (_leaf(key), _leaf(value)) for layer, (key, value) in attached.states.items()}
        )

    def holds(self, prompt: Tokens) -> bool:
        return len(self.detached.path(prompt)) >= len(prompt) - 1

    def share_used(self, prompts: Sequence[Tokens]) -> float:
        return len({node for prompt in prompts for node in self.detached.path(prompt).tolist()}) / self.detached.nodes

    def for_last_pass(self) -> PrefixCache:
        """The gradients that earlier passes have left on the detached states join those of this pass."""
        for layer, states in self._attached.states.items():
            for state, leaf in zip(states, self.detached.states[layer], strict=True):
                if leaf.grad is not None:
                    state.register_hook(leaf.grad.add)
        return self._attached


def compute_prompt_graph(
    model: PreTrainedModel, prompts: Sequence[Sequence[int]], limit: MicroBatchLimit, in_step: bool
) -> PromptGraph | None:
    """As many as fit. A prompt's last token is left to the later passes, which need its output."""
    room = MicroBatchLimit(int(limit.tokens * PROMPTS_SHARE))
    distinct = dict.fromkeys(tuple(prompt[:-1]) for prompt in prompts)
    fitting = [np.array(prompt, np.int64) for prompt in distinct if 0 < len(prompt) <= room.tokens]
    if not (all(ranks.gather(bool(fitting))) if in_step else fitting):
        return None
    cut = cut_into_micro_batches(fitting, fitting, room)
    chosen = max(([fitting[row] for row in rows] for rows in cut), key=lambda rows: sum(map(len, rows)))
    with torch.enable_grad():
        return PromptGraph(states_of(model, model, chosen), in_step)


def _leaf(state: Tensor) -> Tensor:
    return state.detach().requires_grad_(state.requires_grad)
