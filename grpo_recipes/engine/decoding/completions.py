"""The completions that are being written, as tensors of [groups, width]. A group's rows have the same prompt.

All of it stays on the model's device and keeps its shape, so a pass needs nothing from the host.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

UNKNOWN = -1
# A row's text begins with so many of its prompt's last tokens, by which drafts are looked up.
CONTEXT = 8
# Every row of a group is compared with every other.
_WIDEST = 64


@dataclass(frozen=True)
class Group:
    prompt: tuple[int, ...]
    rows: list[int]


def arrange(prompts: Sequence[Sequence[int]], room: int) -> list[Group]:
    """All groups take as much memory as the widest, so a prompt with unusually many rows gets several groups."""
    rows: dict[tuple[int, ...], list[int]] = {}
    for row, prompt in enumerate(prompts):
        rows.setdefault(tuple(prompt), []).append(row)
    sizes, longest = [len(members) for members in rows.values()], max(map(len, rows))
    width = min(
        range(min(max(sizes), _WIDEST), 0, -1),
        key=lambda width: sum(math.ceil(size / width) for size in sizes) * (longest + width * room),
    )
    return [
        Group(prompt, members[start : start + width])
        for prompt, members in rows.items()
        for start in range(0, len(members), width)
    ]


@dataclass(frozen=True)
class Sizes:
    """The most tokens: `room` for a completion, `depth` for what one pass adds, and `expected` for a gold answer."""

    groups: int
    width: int
    prompt: int
    room: int
    depth: int
    expected: int

    @property
    def places(self) -> int:
        """One for each row that the grid has room for, and one that all the rows which only fill it can share."""
        return self.groups * self.width + 1

    @property
    def positions(self) -> int:
        return self.room + self.depth


def context_of(tokens: Sequence[int]) -> list[int]:
    return [UNKNOWN] * (CONTEXT - len(tokens)) + list(tokens[-CONTEXT:])


class Completions:
    """Rows with the same text so far have one `leader`, and only that one is computed.

    A row's last token has been drawn but not yet read by the model. At first, that is the prompt's last token.
    """

    def __init__(
        self, groups: Sequence[Group], sizes: Sizes, room: int, stops: Sequence[int], device: torch.device
    ) -> None:
        self.rows = sum(len(group.rows) for group in groups)
        numbers = [group.rows + [self.rows] * (sizes.width - len(group.rows)) for group in groups]
        # The places that only fill the grid have the number after the last row's.
        self.number = torch.tensor(numbers, device=device)
        self.live = self.number < self.rows
        # What the host knows of `live`, without waiting for the device.
        self.most_live = self.number.numel()
        self.members, self.depths = torch.arange(sizes.width, device=device), torch.arange(sizes.depth, device=device)
        self.leader = torch.where(self.live, 0, self.members)
        self.length = torch.zeros_like(self.number)
        self.prompt_length = torch.tensor([len(group.prompt) for group in groups], device=device)
        self.text = torch.full((*self.number.shape, CONTEXT + sizes.positions), UNKNOWN, device=device)
        self.text[..., :CONTEXT] = torch.tensor([context_of(group.prompt) for group in groups], device=device)[:, None]
        # A compiler would take a plain number for a part of the graph.
        self._room = torch.tensor(room, device=device)
        self._stops = torch.tensor(stops, dtype=torch.long, device=device)
        self._context = torch.arange(CONTEXT, device=device)

    def tails(self) -> Tensor:
        """Each row's last CONTEXT tokens."""
        return self.text.gather(2, self.length[..., None] + self._context)

    def worth(self, inputs: Tensor, chances: Tensor) -> Tensor:
        """For each token that a pass could read, the chance that its output is used. That is 0 if it cannot be."""
        readable = (inputs != UNKNOWN) & (~self._is_stop(inputs) | (self.depths == 0))
        readable &= self.length[..., None] + self.depths < self._room
        leads = self.live & (self.leader == self.members)
        return readable.cumprod(-1) * leads[..., None] * chances

    def of_leader(self, values: Tensor) -> Tensor:
        return values.gather(1, self.leader[..., None].expand_as(values))

    def accept(self, inputs: Tensor, computed: Tensor, drawn: Tensor) -> Tensor:
        """Takes each row's drawn tokens for as long as the model has read just those. Returns which were taken."""
        read = computed & torch.cat([self.live[..., None], drawn[..., :-1] == inputs[..., 1:]], dim=-1)
        taken = read.cumprod(-1).bool()
        self.text.scatter_(2, self.length[..., None] + (CONTEXT + self.depths), torch.where(taken, drawn, UNKNOWN))
        self.length.add_(taken.sum(-1))
        last = self.text.gather(2, self.length[..., None] + (CONTEXT - 1))[..., 0]
        self.end(self._is_stop(last) | (self.length >= self._room))
        # Rows that were alike read the same draft, so they still are if they left it at the same place and token.
        state = torch.stack([self.leader, self.length, last], dim=-1)
        self.leader.copy_((state[:, :, None] == state[:, None]).all(-1).byte().argmax(-1))
        return taken

    def end(self, ended: Tensor) -> None:
        self.live.logical_and_(~ended)

    def keep(self, groups: Tensor) -> None:
        self.number, self.live, self.leader, self.length, self.prompt_length, self.text = (
            values[groups]
            for values in (self.number, self.live, self.leader, self.length, self.prompt_length, self.text)
        )

    def written(self, groups: list[int]) -> dict[int, list[int]]:
        """By the rows' numbers."""
        numbers, lengths = self.number[groups].flatten().tolist(), self.length[groups].flatten().tolist()
        texts = self.text[groups, :, CONTEXT:].flatten(0, 1).tolist()
        return {n: text[:length] for n, length, text in zip(numbers, lengths, texts, strict=True) if n < self.rows}

    def _is_stop(self, tokens: Tensor) -> Tensor:
        return (tokens[..., None] == self._stops).any(-1)
