"""Chooses the tokens that one pass computes. They are called nodes, as in a prefix tree."""

from dataclasses import dataclass

import torch
from torch import Tensor

from grpo_recipes.engine.decoding.completions import Completions

# More nodes than this make a pass slower on a GPU too, and their logits large.
MOST_NODES = 256
# But however many rows there are, half of the places are left for drafts.
_LEAST_NODES_PER_ROW = 2
# On a CPU, reading the weights and calling the layers once takes as long as computing about so many more nodes.
_PASS_IN_NODES = 24


@dataclass(frozen=True)
class Nodes:
    """The nodes in a row, which is how the linear layers read them, and in a grid by group, as attention does."""

    # For each node: its place in the grid, and its row's group and member. `depth` is 0 for a row's last token.
    column: Tensor
    group: Tensor
    member: Tensor
    depth: Tensor
    # [groups, columns]: the node in each place.
    grid: Tensor
    # [groups, width, depth]: the node that has each row's output, and whether there is one.
    of_row: Tensor
    computed: Tensor


def nodes_per_group(groups: int, width: int, depth: int) -> int:
    """The most that one pass computes. The memory estimate counts with it too."""
    return min(max(MOST_NODES // groups, _LEAST_NODES_PER_ROW * width), width * depth)


def most_nodes(rows: int) -> int:
    """In all groups together, while so many rows are live."""
    return max(MOST_NODES, _LEAST_NODES_PER_ROW * rows)


def choose_nodes(completions: Completions, worth: Tensor, fixed_shape: bool) -> Nodes:
    """With `fixed_shape`, the grid is filled with the likeliest tokens. Otherwise it has only those that pay."""
    groups, width, depth = worth.shape
    columns = nodes_per_group(groups, width, depth)
    worth, least = worth.flatten(1), 0.0
    if not fixed_shape:
        # A node that is used saves itself later, and its row's share of a pass.
        leaders = int((worth == 1).sum())
        least = leaders / (leaders + _PASS_IN_NODES)
        columns = min(columns, int((worth > least).sum(1).max()))
    best, cell = worth.topk(columns)
    used = best > least
    if not fixed_shape:
        places = used.flatten().nonzero()[:, 0]
    elif most_nodes(completions.most_live) < used.numel():
        places = best.flatten().topk(most_nodes(completions.most_live)).indices
        used &= torch.zeros_like(used).flatten().index_fill_(0, places, True).view_as(used)
    else:
        places = torch.arange(used.numel(), device=worth.device)
    numbers = torch.arange(len(places), device=worth.device)
    grid = cell.new_zeros(cell.numel()).scatter_(0, places, numbers).view_as(cell)
    of_row = cell.new_full(worth.shape, -1).scatter_(1, cell, torch.where(used, grid, -1)).view(groups, width, depth)
    of_row, chosen = completions.of_leader(of_row), (cell * used).take(places)
    return Nodes(
        places % columns, places // columns, chosen // depth, chosen % depth, grid, of_row.clamp(min=0), of_row >= 0
    )
