"""Keys and values that were computed earlier, so that a sequence which begins alike can build on them."""

import bisect
from collections.abc import Mapping, Sequence

import numpy as np
from torch import Tensor

from grpo_recipes.engine.sharing.tree import Tokens, Tree, build_tree, common_length


class PrefixCache:
    """`states` has each layer's keys and values as [1, heads, nodes, size], and `paths` each sequence's nodes."""

    def __init__(
        self, sequences: Sequence[Tokens], paths: Sequence[Tokens], states: Mapping[int, tuple[Tensor, Tensor]]
    ) -> None:
        self._sorted = sorted(zip(sequences, paths, strict=True), key=lambda pair: pair[0].tobytes())
        self.states = states
        self.nodes = next((key.size(2) for key, _ in states.values()), 0)

    def with_states(self, states: Mapping[int, tuple[Tensor, Tensor]]) -> "PrefixCache":
        return PrefixCache([sequence for sequence, _ in self._sorted], [path for _, path in self._sorted], states)

    def path(self, sequence: Tokens) -> Tokens:
        """The nodes of the longest beginning that is known."""
        place = bisect.bisect(self._sorted, sequence.tobytes(), key=lambda pair: pair[0].tobytes())
        neighbours = self._sorted[max(place - 1, 0) : place + 1]
        paths = [path[: common_length(sequence, other)] for other, path in neighbours]
        return max(paths, key=len, default=np.empty(0, np.int64))

    def extended(self, sequences: Sequence[Tokens], at_most: Sequence[int]) -> Tree:
        """The tree of what is left to compute. Each sequence builds on `at_most` tokens, or with no entry on none."""
        limits = [*at_most, *[0] * (len(sequences) - len(at_most))]
        paths = [self.path(sequence[:limit]) for sequence, limit in zip(sequences, limits, strict=True)]
        return build_tree(sequences, paths, self.nodes)


NO_PREFIX = PrefixCache([], [], {})
