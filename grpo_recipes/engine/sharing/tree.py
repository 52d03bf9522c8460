"""Packs token sequences as a prefix tree, and cuts a batch into micro-batches whose trees fit a limit."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

Tokens = NDArray[np.int64]


@dataclass(frozen=True)
class Branch:
    """The nodes `start` to `stop`, which one sequence adds below `ancestors`."""

    ancestors: Tokens
    start: int
    stop: int


@dataclass(frozen=True)
class Tree:
    """Nodes in depth-first order. `paths[i]` holds the node of each token of sequence i."""

    tokens: Tokens
    positions: Tokens
    branches: list[Branch]
    paths: list[Tokens]


def common_length(first: Tokens, second: Tokens) -> int:
    length = min(len(first), len(second))
    differences = np.flatnonzero(first[:length] != second[:length])
    return int(differences[0]) if len(differences) else length


def common_to_all(sequences: Sequence[Tokens]) -> int:
    """The length of the beginning that they all have."""
    return min((common_length(sequences[0], other) for other in sequences), default=0)


def build_tree(sequences: Sequence[Tokens], prefix_paths: Sequence[Tokens] = (), prefix_nodes: int = 0) -> Tree:
    """In sorted order, a sequence shares the most with the one before it.

    Each sequence may begin with a path in an earlier tree of `prefix_nodes`. The new nodes are numbered after those.
    """
    previous = path = np.empty(0, np.int64)
    tokens, positions, branches, paths = [previous], [previous], [], [previous] * len(sequences)
    size = prefix_nodes
    for index in sorted(range(len(sequences)), key=lambda index: sequences[index].tobytes()):
        sequence = sequences[index]
        start = path[: common_length(previous, sequence)]
        # A sequence takes no node of the earlier tree beyond its own path there, since the outputs there may be wanted.
        given = prefix_paths[index] if prefix_paths else None
        if given is not None and (len(start) <= len(given) or start[len(given)] < prefix_nodes):
            start = given
        added = len(sequence) - len(start)
        if added:
            branches.append(Branch(start, size, size + added))
            tokens.append(sequence[len(start) :])
            positions.append(np.arange(len(start), len(sequence)))
        paths[index] = path = np.concatenate([start, np.arange(size, size + added)])
        previous, size = sequence, size + added
    return Tree(np.concatenate(tokens), np.concatenate(positions), branches, paths)


@dataclass(frozen=True)
class MicroBatchLimit:
    tokens: int
    rows: int | None = None


def cut_into_micro_batches(
    prompts: Sequence[Tokens], sequences: Sequence[Tokens], limit: MicroBatchLimit, prefix: Sequence[int] = ()
) -> list[list[int]]:
    """Row numbers for each micro-batch. Rows with one prompt stay together, unless they alone exceed the limit.

    `prefix` has the length of each row's beginning that need not be computed.
    """
    prefix = prefix or [0] * len(sequences)
    order = sorted(range(len(prompts)), key=lambda row: (prompts[row].tobytes(), sequences[row].tobytes()))
    micro_batches: list[list[int]] = []
    size = 0

    def added(rows: Sequence[int]) -> int:
        """The new nodes, were these rows to join the last micro-batch."""
        pairs = itertools.pairwise([micro_batches[-1][-1], *rows])
        return sum(len(sequences[b]) - max(common_length(sequences[a], sequences[b]), prefix[b]) for a, b in pairs)

    def fits(rows: Sequence[int]) -> bool:
        if not micro_batches or (limit.rows and len(micro_batches[-1]) + len(rows) > limit.rows):
            return False
        return size + added(rows) <= limit.tokens

    for _, members in itertools.groupby(order, key=lambda row: prompts[row].tobytes()):
        group = list(members)
        for row in group:
            if fits(group if row == group[0] else [row]):
                size += added([row])
                micro_batches[-1].append(row)
            else:
                size = len(sequences[row]) - prefix[row]
                micro_batches.append([row])
    return micro_batches
