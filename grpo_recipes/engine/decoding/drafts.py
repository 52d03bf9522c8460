"""Guesses how each row goes on. A draft only decides what a pass computes, and never what is drawn."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import pad

from grpo_recipes.engine.decoding.completions import CONTEXT, UNKNOWN, Completions, Group, Sizes, context_of

# The expected completion of each prompt, such as its gold answer.
Expected = Sequence[tuple[Sequence[int], Sequence[int]]]

# How often a drafted token is taken to be right, by the length of the match before it, until there are counts.
_FIRST_GUESS = (0.0, 0.2, 0.4, 0.55, 0.65, 0.7, 0.75, 0.8, 0.85)
_GUESS_WEIGHT = 8


@dataclass(frozen=True)
class Draft:
    """For each row: `depth` tokens, the length of the match before each, and the chance of reaching it."""

    tokens: Tensor
    match: Tensor
    chances: Tensor


class Drafts:
    """Finds the longest match of a row's last tokens, and takes what follows it.

    It looks in the expected completion, the group's completions and the prompt, and prefers them in that order.
    """

    def __init__(self, groups: Sequence[Group], expected: Expected, sizes: Sizes, device: torch.device) -> None:
        texts = [_expected_of(group.prompt, expected) for group in groups]
        self._expected = _table(texts, CONTEXT + sizes.expected, device)
        self._prompts = _table([group.prompt for group in groups], sizes.prompt + 1, device)
        self._tries = torch.full((CONTEXT + 1,), float(_GUESS_WEIGHT), device=device)
        self._hits = torch.tensor(_FIRST_GUESS, device=device) * _GUESS_WEIGHT

    def propose(self, completions: Completions, tails: Tensor) -> Draft:
        depths = completions.depths
        texts = torch.cat([self._expected, completions.text.flatten(1), self._prompts], dim=1)
        texts = pad(texts, (CONTEXT, len(depths)), value=UNKNOWN)
        before, following = texts[:, : -len(depths)].unfold(1, CONTEXT, 1), texts[:, CONTEXT:].unfold(1, len(depths), 1)
        matches = (before[:, None] == tails[:, :, None]).flip(-1).cumprod(-1, dtype=torch.uint8).sum(-1)
        match, place = (matches * (following[:, None, :, 0] != UNKNOWN)).max(-1)
        tokens = following.gather(1, place[..., None].expand(-1, -1, len(depths)))
        match = (match[..., None] + depths).clamp(max=CONTEXT)
        rates = (self._hits / self._tries)[match[..., :-1]]
        return Draft(tokens, match, pad(rates, (1, 0), value=1.0).cumprod(-1))

    def learn(self, draft: Draft, drawn: Tensor, taken: Tensor) -> None:
        """The token after the last that was computed counts too, so a rate that is too low recovers."""
        tried = taken & (draft.tokens != UNKNOWN)
        self._tries.index_add_(0, draft.match.flatten(), tried.flatten().float())
        self._hits.index_add_(0, draft.match.flatten(), (tried & (drawn == draft.tokens)).flatten().float())

    def keep(self, groups: Tensor) -> None:
        self._expected, self._prompts = self._expected[groups], self._prompts[groups]


def _expected_of(context: tuple[int, ...], expected: Expected) -> list[int]:
    """In an episode, the context begins with the prompt."""
    found = ([*context_of(prompt), *text] for prompt, text in expected if context[: len(prompt)] == tuple(prompt))
    return next(found, [])


def _table(texts: Sequence[Sequence[int]], longest: int, device: torch.device) -> Tensor:
    """Each row ends in UNKNOWN, so that no draft runs on into the next text."""
    return torch.tensor([[*text, *[UNKNOWN] * (longest + 1 - len(text))] for text in texts], device=device)
