"""The decoding loop: it reads the prompts, and runs passes until every row has ended."""

import functools
from collections.abc import Sequence

import numpy as np
import torch
from transformers import PreTrainedModel

from grpo_recipes.engine.decoding.completions import Completions, Group, Sizes, arrange
from grpo_recipes.engine.decoding.drafts import Drafts, Expected
from grpo_recipes.engine.decoding.one_pass import Writing
from grpo_recipes.engine.decoding.passes import ExactPasses
from grpo_recipes.engine.decoding.sampling import Sampler
from grpo_recipes.engine.sharing.attention import TreeLayout
from grpo_recipes.engine.sharing.prefix_cache import PrefixCache
from grpo_recipes.engine.sharing.tree import MicroBatchLimit, cut_into_micro_batches


class Loop:
    def __init__(
        self,
        model: PreTrainedModel,
        prompts: Sequence[Sequence[int]],
        room: int,
        depth: int,
        stops: Sequence[int],
        expected: Expected,
        passes: ExactPasses,
    ) -> None:
        self._model, self._passes, device = model, passes, model.device
        self._groups = groups = arrange(prompts, room)
        width, longest = max(len(group.rows) for group in groups), max(map(len, prompts))
        longest_expected = max((len(text) for _, text in expected), default=0)
        self.sizes = sizes = passes.sizes(Sizes(len(groups), width, longest - 1, room, depth, longest_expected))
        groups += [Group(groups[0].prompt[:1], [])] * (sizes.groups - len(groups))
        self.cache = passes.cache(groups, sizes, device)
        self._completions = Completions(groups, sizes, room, stops, device)
        self._drafts = Drafts(groups, expected, sizes, device) if depth > 1 else None

    def read_prompts(self, prefix: PrefixCache, limit: MicroBatchLimit) -> None:
        """Fills the cache, and computes only what `prefix` lacks. The first pass reads each prompt's last token."""
        device = self._model.device
        # A prompt of one token has nothing to store, but the cache takes its shape from the first states it is given.
        prompts = [np.array(group.prompt[: max(len(group.prompt) - 1, 1)], np.int64) for group in self._groups]
        lengths = [len(prefix.path(prompt)) for prompt in prompts]
        for groups in cut_into_micro_batches(prompts, prompts, MicroBatchLimit(limit.tokens), lengths):
            tree = prefix.extended([prompts[group] for group in groups], [lengths[group] for group in groups])
            paths = [
                torch.from_numpy(path[: len(self._groups[group].prompt) - 1]).to(device)
                for group, path in zip(groups, tree.paths, strict=True)
            ]
            store = functools.partial(self.cache.store_prompts, groups, paths)
            if tree.branches:
                layout = TreeLayout(tree, device, prefix, store)
                self._model.forward(**layout.inputs, prompt_layout=layout, logits_to_keep=1)
            else:
                for layer, (key, value) in prefix.states.items():
                    store(layer, key, value)

    def run(self, sampler: Sampler) -> dict[int, list[int]]:
        """Each row's completion, by the row's number."""
        completions, passes, sizes = self._completions, self._passes, self.sizes
        writing = Writing(self.cache, completions, self._drafts, sampler)
        passes.begin(writing)
        written: dict[int, list[int]] = {}
        longest = 0
        while True:
            self.cache.prepare(longest + passes.between_looks * sizes.depth if passes.adapts else sizes.positions)
            for _ in range(passes.between_looks):
                self._one_pass(writing)
            of_groups = (completions.length * completions.live).amax(1)
            sound, rows, *lengths = torch.cat([sampler.sound[None], completions.live.sum()[None], of_groups]).tolist()
            if not sound:
                raise RuntimeError("the model gave non-finite probabilities while sampling")
            ended, longest = [group for group, length in enumerate(lengths) if not length], max(lengths)
            if not rows:
                return written | completions.written(ended)
            if passes.adapts:
                completions.most_live = rows
            leaving = ended[: len(lengths) - passes.groups_kept(len(lengths) - len(ended), len(lengths))]
            if leaving:
                written |= completions.written(leaving)
                self._keep([group for group in range(len(lengths)) if group not in leaving])
                passes.begin(writing)

    def _keep(self, groups: list[int]) -> None:
        order = torch.tensor(self.cache.keep(groups), device=self._model.device)
        self._completions.keep(order)
        if self._drafts:
            self._drafts.keep(order)

    def _one_pass(self, writing: Writing) -> None:
        self._passes.run(self._model, writing)
