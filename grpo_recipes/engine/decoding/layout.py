"""One pass's attention, over the keys and values that the decoder has cached."""

from collections.abc import Mapping

import torch
from torch import Tensor

from grpo_recipes.engine.decoding.nodes import Nodes
from grpo_recipes.engine.sharing.cpu_attention import tiling_pays


class PassLayout:
    """Stores the nodes' keys and values for every row that shares them, and attends within each group.

    All nodes also see the keys and values in `common`, if there are any.
    """

    def __init__(
        self,
        layers: Mapping[int, Tensor],
        common: Mapping[int, Tensor],
        nodes: Nodes,
        sources: Tensor,
        slots: Tensor,
        visible: Tensor,
    ) -> None:
        self._layers, self._common = layers, common
        self._sources, self._slots, self._visible = sources, slots, visible
        self._grid, self._group, self._column = nodes.grid.flatten(), nodes.group, nodes.column
        self._masks: dict[int, Tensor] = {}

    def attend(self, layer: int, query: Tensor, key: Tensor, value: Tensor, scale: float) -> Tensor:
        states, (groups, columns, end) = self._layers[layer], self._visible.shape
        heads, size = key.size(1), key.size(3)
        repeats = query.size(1) // heads
        new = torch.cat([key.to(states.dtype), value], dim=1)[0].index_select(1, self._sources)
        states.flatten(1, 2).index_copy_(1, self._slots, new)
        if repeats not in self._masks:
            hidden = ~self._visible[None, :, :, None].expand(-1, -1, -1, repeats, -1).flatten(2, 3)
            self._masks[repeats] = states.new_zeros(hidden.shape).masked_fill_(hidden, -torch.inf)
        mask = self._masks[repeats]
        # A group's queries, and the query heads that share a key head, are all rows of one product with its slots.
        query = query[0].unflatten(0, (heads, repeats)).transpose(1, 2).index_select(1, self._grid)
        query = query.to(states.dtype).view(heads, groups, columns * repeats, size)
        keys, values = states[:, :groups, :end].chunk(2)
        if self._common:
            output = _with_common(query * scale, keys, values, mask, self._common[layer])
        elif tiling_pays(values):
            output = ((query * scale) @ keys.mT).add_(mask).softmax(-1) @ values
        else:
            output = torch.nn.functional.scaled_dot_product_attention(query, keys, values, attn_mask=mask, scale=scale)
        output = output.unflatten(2, (columns, repeats)).permute(1, 2, 0, 3, 4)[self._group, self._column]
        return output.reshape(1, -1, heads * repeats, size).transpose(1, 2)


def _with_common(query: Tensor, keys: Tensor, values: Tensor, mask: Tensor, common: Tensor) -> Tensor:
    """The queries of all groups are the rows of one product with the common keys."""
    common_keys, common_values = common.chunk(2)
    common_scores = (query.flatten(1, 2) @ common_keys.mT).unflatten(1, query.shape[1:3])
    weights = torch.cat([common_scores, (query @ keys.mT).add_(mask)], dim=-1).softmax(-1)
    of_common, of_own = weights.split([common.size(1), keys.size(2)], dim=-1)
    return (of_own @ values).add_((of_common.flatten(1, 2) @ common_values).view_as(query))
