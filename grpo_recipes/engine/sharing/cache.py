"""Keys and values for decoding: one copy of each prompt's, and each row's own after them."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from grpo_recipes.engine.sharing.attention import TreeLayout
from grpo_recipes.engine.sharing.tree import Tree

_FIRST_CAPACITY = 64


class GroupCache:
    """A layout for one new token in each live row. Finished rows and groups give their places to the last ones."""

    def __init__(self, group_of_row: Sequence[int], prompt_lengths: Sequence[int], device: torch.device) -> None:
        self.rows = list(range(len(group_of_row)))
        self.length = 0
        self._device = device
        self._group_of_row = group_of_row
        self._groups = list(range(len(prompt_lengths)))
        lengths = torch.tensor(prompt_lengths, device=device)
        padding = torch.arange(max(prompt_lengths), device=device) >= lengths[:, None]
        self._padding_bias = torch.where(padding, -torch.inf, 0.0)[:, None, None]
        self._prompt_lengths = prompt_lengths
        # By layer: [keys and values, group or row, head, position, size].
        self._prompts: dict[int, Tensor] = {}
        self._own: dict[int, Tensor] = {}
        self._place_rows()

    def store_prompts(self, layer: int, groups: Sequence[int], paths: Sequence[Tensor], states: Tensor) -> None:
        if layer not in self._prompts:
            _, heads, _, size = states.shape
            self._prompts[layer] = states.new_zeros(2, len(self._groups), heads, max(self._prompt_lengths), size)
            self._own[layer] = states.new_empty(2, len(self.rows), heads, _FIRST_CAPACITY, size)
        for group, path in zip(groups, paths, strict=True):
            self._prompts[layer][:, group, :, : len(path)] = states.index_select(2, path)

    def drop(self, finished: set[int]) -> None:
        holes, fillers = _fill_holes(self.rows, finished)
        for own in self._own.values() if holes else ():
            own[:, holes, :, : self.length] = own[:, fillers, :, : self.length]
        holes, fillers = _fill_holes(self._groups, set(self._groups) - {self._group_of_row[row] for row in self.rows})
        for prompts in (*self._prompts.values(), self._padding_bias[None]) if holes else ():
            prompts[:, holes] = prompts[:, fillers]
        self._place_rows()

    def attend(self, layer: int, query: Tensor, key: Tensor, value: Tensor, scale: float) -> Tensor:
        """Attends to the prompt and to the row's own tokens apart, then weighs the two as one softmax would."""
        rows, groups = len(self.rows), len(self._groups)
        own_keys, own_values = self._append(layer, key, value)
        _, heads, _, size = own_keys.shape
        query = (query * scale).to(own_keys.dtype).reshape(rows, heads, -1, size)
        own, own_weight = _weighted_values(query @ own_keys.mT, own_values)

        # All of a group's queries become rows of one product with the one copy of its prompt.
        grid = query.new_zeros(groups, heads, self._width, *query.shape[2:])
        grid[self._group_place, :, self._slot] = query
        keys, values = self._prompts[layer][:, :groups, :, : self._longest]
        scores = (grid.flatten(2, 3) @ keys.mT).float().add_(self._padding_bias[:groups, ..., : self._longest])
        shared, shared_weight = (
            part.unflatten(2, (self._width, -1))[self._group_place, :, self._slot]
            for part in _weighted_values(scores, values)
        )
        output = torch.lerp(own.float(), shared.float(), torch.sigmoid(shared_weight - own_weight))
        return output.to(value.dtype).reshape(rows, -1, 1, size)

    def _append(self, layer: int, key: Tensor, value: Tensor) -> Tensor:
        own = self._own[layer][:, : len(self.rows)]
        if self.length == own.size(3):
            self._own[layer] = own = torch.cat([own, torch.empty_like(own)], dim=3)
        own[0, :, :, self.length], own[1, :, :, self.length] = key[:, :, 0], value[:, :, 0]
        return own[:, :, :, : self.length + 1]

    def _place_rows(self) -> None:
        """Gives each live row a slot in a grid of groups."""
        place = {group: index for index, group in enumerate(self._groups)}
        places = [place[self._group_of_row[row]] for row in self.rows]
        slots, taken = [], [0] * len(place)
        for index in places:
            slots.append(taken[index])
            taken[index] += 1
        self._group_place, self._slot = torch.tensor([places, slots], dtype=torch.long, device=self._device)
        self._width = max(taken, default=0)
        self._longest = max((self._prompt_lengths[group] for group in self._groups), default=0)


class PrefillLayout(TreeLayout):
    """Attends over a tree of prompts, and stores their keys and values in the cache."""

    def __init__(self, tree: Tree, groups: Sequence[int], cache: GroupCache, device: torch.device) -> None:
        super().__init__(tree, device)
        self.last_nodes = torch.from_numpy(np.array([path[-1] for path in tree.paths])).to(device)
        self._groups, self._cache = groups, cache
        self._paths = [torch.from_numpy(path).to(device) for path in tree.paths]

    def attend(self, layer: int, query: Tensor, key: Tensor, value: Tensor, scale: float) -> Tensor:
        self._cache.store_prompts(layer, self._groups, self._paths, torch.cat([key.to(value.dtype), value]))
        return super().attend(layer, query, key, value, scale)


def _weighted_values(scores: Tensor, values: Tensor) -> tuple[Tensor, Tensor]:
    """Attention's output, and the logarithm of its softmax denominator."""
    weights = scores.softmax(-1, dtype=torch.float32)
    log_total = scores.amax(-1, keepdim=True) - weights.amax(-1, keepdim=True).log()
    return weights.to(values.dtype) @ values, log_total


def _fill_holes(live: list[int], gone: set[int]) -> tuple[list[int], list[int]]:
    """Shrinks `live` in place by moving its last survivors forward. Returns the places moved to and from."""
    count = len(live) - len(gone)
    holes = [place for place in range(count) if live[place] in gone]
    fillers = [place for place in range(count, len(live)) if live[place] not in gone]
    for hole, filler in zip(holes, fillers, strict=True):
        live[hole] = live[filler]
    del live[count:]
    return holes, fillers
