"""Keys and values for decoding. A group has one copy of its prompt's, and after them those of all its rows."""

import dataclasses
import math
from collections.abc import Mapping, Sequence

import numpy as np
import torch
from torch import Tensor

from grpo_recipes.engine.decoding.completions import Completions, Group, Sizes
from grpo_recipes.engine.decoding.layout import PassLayout
from grpo_recipes.engine.decoding.nodes import Nodes
from grpo_recipes.engine.sharing.blocks import MASK_ALIGNMENT
from grpo_recipes.engine.sharing.prefix_cache import PrefixCache
from grpo_recipes.engine.sharing.tree import Tokens, build_tree

# So many positions are made ready at a time.
_CLEARED_TOGETHER = 32


class GroupCache:
    """The rows' slots take turns, so those in use are one stretch. A rejected draft's are simply written again.

    A row's slot 0 has its prompt's last token. `layers` may bring buffers of the right size, to be used again.
    The first `common` tokens, which all prompts have, are kept once and take no slots.
    """

    def __init__(
        self,
        groups: Sequence[Group],
        sizes: Sizes,
        device: torch.device,
        layers: dict[int, Tensor] | None = None,
        common: int = 0,
    ) -> None:
        sizes = dataclasses.replace(sizes, prompt=sizes.prompt - common)
        self._groups, self._sizes, self._device = list(groups), sizes, device
        self._common_tokens = common
        # By layer: [keys' heads and then values' heads, token, size].
        self._common: dict[int, Tensor] = {}
        self._slots = self._extent(sizes.positions)
        # By layer: [keys' heads and then values' heads, group, slot, size].
        self.layers = {} if layers is None else layers
        for states in self.layers.values():
            states.zero_()
        self._cleared = self._slots if self.layers else sizes.prompt
        own = torch.arange(self._slots, device=device) - sizes.prompt
        self._in_prompt, self._member, self._time = own < 0, own % sizes.width, own // sizes.width
        self._slot = own + sizes.prompt

    def store_prompts(
        self, groups: Sequence[int], paths: Sequence[Tensor], layer: int, key: Tensor, value: Tensor
    ) -> None:
        states = torch.cat([key.to(value.dtype), value], dim=1)[0]
        if layer not in self.layers:
            self.layers[layer] = states.new_empty(len(states), self._sizes.groups, self._slots, states.size(-1))
            self.layers[layer][:, :, : self._cleared] = 0
        common = self._common_tokens
        if common:
            self._common[layer] = states.index_select(1, paths[0][:common])
        for group, path in zip(groups, paths, strict=True):
            self.layers[layer][:, group, : len(path) - common] = states.index_select(1, path[common:])

    def prepare(self, length: int) -> None:
        """For rows of up to that length. Unused memory stays untouched, but a mask cannot hide what is not a number."""
        self._visible = min(self._extent(length), self._slots)
        if self._visible > self._cleared:
            end = min(self._extent(length + _CLEARED_TOGETHER), self._slots)
            for states in self.layers.values():
                states[:, :, self._cleared : end] = 0
            self._cleared = end

    def layout(self, completions: Completions, nodes: Nodes, time: Tensor, fixed_shape: bool) -> PassLayout:
        """`time` is each node's slot among those of its row."""
        sizes, end = self._sizes, self._visible
        own = (self._member[:end] == nodes.member[nodes.grid, None]) & (self._time[:end] <= time[nodes.grid, None])
        in_prompt = self._slot[:end] < completions.prompt_length[:, None, None] - (1 + self._common_tokens)
        visible = torch.where(self._in_prompt[:end], in_prompt, own)

        slots = (completions.length[..., None] + completions.depths) * sizes.width + completions.members[:, None]
        first = torch.arange(len(slots), device=self._device) * self._slots + sizes.prompt
        slots, sources = (slots + first[:, None, None]).flatten(), nodes.of_row.flatten()
        if not fixed_shape:
            slots, sources = slots[nodes.computed.flatten()], sources[nodes.computed.flatten()]
        return PassLayout(self.layers, self._common, nodes, sources, slots, visible)

    def keep(self, live: Sequence[int]) -> list[int]:
        """Moves these groups to the front, with as few swaps as can be. Returns where each of the front has been."""
        order = list(range(len(live)))
        holes, fillers = sorted(set(order) - set(live)), [group for group in live if group >= len(live)]
        for hole, filler in zip(holes, fillers, strict=True):
            order[hole] = filler
            self._groups[hole], self._groups[filler] = self._groups[filler], self._groups[hole]
        swapped = torch.tensor([holes + fillers, fillers + holes], dtype=torch.long, device=self._device)
        if holes:
            for states in self.layers.values():
                states[:, swapped[0], : self._cleared] = states[:, swapped[1], : self._cleared]
        return order

    def as_prefix(self, written: Mapping[int, list[int]]) -> PrefixCache:
        """All that the rows have read, with each distinct beginning once."""
        sequences, slots, common = list[Tokens](), list[Tokens](), self._common_tokens
        for place, group in enumerate(self._groups):
            for member, row in enumerate(group.rows):
                sequences.append(np.array([*group.prompt, *written[row][:-1]], np.int64)[common:])
                own = self._sizes.prompt + np.arange(len(written[row])) * self._sizes.width + member
                slots.append(place * self._slots + np.concatenate([np.arange(len(group.prompt) - 1 - common), own]))
        tree = build_tree(sequences)
        slot_of_node = np.empty(len(tree.tokens), np.int64)
        for path, theirs in zip(tree.paths, slots, strict=True):
            slot_of_node[path] = theirs
        index = torch.from_numpy(slot_of_node).to(self._device)
        taken = {}
        for layer, states in self.layers.items():
            nodes = states.flatten(1, 2).index_select(1, index)
            key, value = (torch.cat([self._common[layer], nodes], dim=1) if common else nodes)[None].chunk(2, 1)
            taken[layer] = key, value
        beginning = np.array(self._groups[0].prompt[:common], np.int64)
        return PrefixCache(
            [np.concatenate([beginning, sequence]) for sequence in sequences],
            [np.concatenate([np.arange(common), path + common]) for path in tree.paths],
            taken,
        )

    def _extent(self, length: int) -> int:
        return math.ceil((self._sizes.prompt + length * self._sizes.width) / MASK_ALIGNMENT) * MASK_ALIGNMENT
