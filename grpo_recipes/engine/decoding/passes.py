"""How a decoder's passes are run: each as small as it can be, or all in one shape."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor
from transformers import PreTrainedModel

from grpo_recipes.engine.decoding.cache import GroupCache
from grpo_recipes.engine.decoding.completions import Group, Sizes
from grpo_recipes.engine.decoding.layout import PassLayout
from grpo_recipes.engine.decoding.one_pass import Writing, one_pass
from grpo_recipes.engine.sharing.tree import common_to_all


class ExactPasses:
    """For a CPU, where every token costs time and looking at a tensor costs none."""

    fixed_shape = False
    # So many passes run before the host looks at which rows have ended.
    between_looks = 1
    # Whether each pass may have other shapes, and whether the model's layers and weights may be replaced.
    adapts = True

    def sizes(self, needed: Sizes) -> Sizes:
        return needed

    def cache(self, groups: Sequence[Group], sizes: Sizes, device: torch.device) -> GroupCache:
        """What all prompts begin with, such as a list of tools, is kept once if it is most of what a pass reads."""
        common = common_to_all([np.array(group.prompt[:-1], np.int64) for group in groups])
        own = sizes.prompt - common + sizes.width * sizes.room / 2
        pays = len(groups) > 1 and common > own
        return GroupCache(groups, sizes, device, common=common if pays else 0)

    def groups_kept(self, live: int, groups: int) -> int:
        """How many of the groups stay in the batch, where only some are live."""
        return live

    def begin(self, writing: Writing) -> None:
        """Once the prompts have been read, and whenever groups have left."""

    def run(self, model: PreTrainedModel, writing: Writing) -> None:
        def forward(tokens: Tensor, positions: Tensor, layout: PassLayout) -> Tensor:
            return model.forward(input_ids=tokens, position_ids=positions, use_cache=False, prompt_layout=layout).logits

        one_pass(writing, forward, self.fixed_shape)


class QueuedPasses(ExactPasses):
    """For a GPU, which computes a few more tokens in the same time, and idles while the host waits for it."""

    fixed_shape = True
    between_looks = 4

    def cache(self, groups: Sequence[Group], sizes: Sizes, device: torch.device) -> GroupCache:
        """Keeping the common text apart would take more kernels."""
        return GroupCache(groups, sizes, device)


def passes_for(device: torch.device) -> ExactPasses:
    return ExactPasses() if device.type == "cpu" else QueuedPasses()
